// A model as a whole: its functions, its interface and the nodes that it came
// from.

#pragma once

#include "ir/Dialect.h"

namespace kerf {

/// The attribute that names an argument or a result of a model.
inline constexpr StringLiteral nameAttribute = "kerf.name";
/// On a model from PyTorch: JSON that says how its module is called.
inline constexpr StringLiteral signatureAttribute = "kerf.signature";

/// On a model that has an error budget: JSON that says what it was held to.
inline constexpr StringLiteral budgetAttribute = "kerf.budget";
/// On a product that `lower-precision` has changed: the name of its format.
inline constexpr StringLiteral formatAttribute = "kerf.format";

/// On a model that must round less than usual: the most points that Winograd's
/// algorithm may have along an axis.
inline constexpr StringLiteral winogradPointsAttribute = "kerf.winograd_points";

/// The attribute that gives the bytes of a model's arena.
inline constexpr StringLiteral arenaAttribute = "kerf.arena";
/// Marks an input whose channels the caller passes last, unlike the model.
inline constexpr StringLiteral channelsLastAttribute = "kerf.channels_last";
/// The `kerf_dtype` of an input or an output for which `isCodedType` holds.
inline constexpr StringLiteral codedAttribute = "kerf.coded";
/// On a result of the model: the number of the input whose buffer the caller
/// may pass for it.
inline constexpr StringLiteral overwritesAttribute = "kerf.overwrites";
/// The id of the tuning record that a kernel's schedule comes from.
inline constexpr StringLiteral tunedAttribute = "kerf.tuned";

/// On a loop's body: how many of its arguments and results are the state.
inline constexpr StringLiteral carriedAttribute = "kerf.carried";
/// Marks a kernel that only prepares a weight for the next.
inline constexpr StringLiteral preparesAttribute = "kerf.prepares";

/// Marks a product whose weights 2k and 2k + 1 along its depth add up to at
/// most 128 either way. Two products with unsigned bytes then fit in 16 bits.
inline constexpr StringLiteral smallPairsAttribute = "kerf.small_pairs";
/// Marks a conv of bytes whose results all lie within `maxSmallSum` either way.
inline constexpr StringLiteral smallSumsAttribute = "kerf.small_sums";
inline constexpr int64_t maxSmallSum = (1 << 25) - 1;

/// The model's own function.
inline func::FuncOp modelIn(ModuleOp module) {
  return *module.getOps<func::FuncOp>().begin();
}
/// The function that a branch or a loop names.
func::FuncOp functionNamed(Operation *from, StringRef name);
/// The model's own function, and then those that it calls.
SmallVector<func::FuncOp> functionsOf(func::FuncOp model);
/// Of all those functions.
SmallVector<KernelOp> kernelsOf(func::FuncOp model);

/// Makes the type of `function` that of its body.
void retype(func::FuncOp function);

/// The symbolic dimensions of the model's inputs, in order of appearance.
SmallVector<SymInt> dimensionsOf(func::FuncOp model);
/// Those, and then the late ones.
SmallVector<SymInt> allDimensionsOf(func::FuncOp model);

/// Runs `step`, which only a bug of ours can make fail, and turns the
/// diagnostics of a failure into an error.
Error expectSuccess(MLIRContext *context, function_ref<LogicalResult()> step);

SymInt arenaBytesOf(func::FuncOp plannedModel);
std::string inputName(func::FuncOp model, unsigned position);
std::string outputName(func::FuncOp model, unsigned position);

/// The input that the model's result `position` may be written over, if any.
std::optional<unsigned> inputOverwrittenBy(func::FuncOp model,
                                           unsigned position);

/// An input or an output, as the library's caller sees it.
struct Port {
  std::string name;
  int32_t dtype; // A `kerf_dtype`.
  Shape shape;
};
std::vector<Port> inputsOf(func::FuncOp model);
std::vector<Port> outputsOf(func::FuncOp model);
/// `float32[N, 3]`, for messages.
std::string toString(const Port &port);

/// The names of the model's nodes that `location` stands for.
SmallVector<std::string> nodeNames(Location location);
/// "node 'x'", for messages.
std::string sourceNodeOf(Operation *op);
std::string nodeSubject(StringRef name);

} // namespace kerf
