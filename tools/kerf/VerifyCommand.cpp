// Compares the library's outputs with the evaluator's, for the graph as it was
// imported. If they differ, or on request, also evaluates each kernel on the
// very inputs that the library gave it, so that an error is pinned where it
// arises.

#include "autotune/measure/IsolatedKernel.h"
#include "codegen/library/Description.h"
#include "driver/GuardPages.h"
#include "ir/State.h"
#include "tools/kerf/Commands.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {
namespace {

/// The first result of each kernel in one run of the library.
class KernelResults {
public:
  /// Whether each kernel runs once, at a size that is known beforehand.
  static bool suits(func::FuncOp planned) {
    return allDimensionsOf(planned) == dimensionsOf(planned) &&
           functionsOf(planned).size() == 1;
  }
  static constexpr const char *limit = "kernels are not compared one by one in "
                                       "a model with control flow or late "
                                       "sizes; cut it with --to";

  explicit KernelResults(func::FuncOp planned)
      : model(planned), kernels(kernelsOf(planned)) {}

  Error observe(Call &call) {
    std::vector<Literal> inputs = call.inputs;
    for (const StatePart &part : stateOf(model))
      if (part.heldAxis)
        inputs[part.input] = withAxisFirst(inputs[part.input], *part.heldAxis);
    for (auto [argument, input] : llvm::zip(model.getArguments(), inputs))
      KERF_CHECK(evaluator.bind(argument, input));
    auto keep = [&](size_t number, const void *elements) {
      TensorType type = writtenTypeOf(kernels[number].getResult(0));
      results.push_back(Literal::borrow(type.getElementType(),
                                        evaluator.resolve(type.getShape()),
                                        elements)
                            .copy());
    };
    return call.run({.observer = keep});
  }

  /// Returns the worst error, or fails at the first that is beyond `tolerance`.
  Expected<double> compare(double tolerance) {
    double worst = 0;
    for (auto [number, kernel, result] : llvm::enumerate(kernels, results)) {
      Value first = kernel.getResult(0);
      KERF_TRY(std::vector<Literal> expected,
               evaluator.evaluate(kernel.getResults()));
      double error = relativeError(
          result, evaluator.writtenPartOf(first, expected.front().data()));
      if (error > tolerance)
        return makeError("the first kernel that differs is number {0}, by "
                         "{1:.1e}: {2}, from "
                         "nodes '{3}', with schedule '{4}'",
                         number, error, labelOf(kernel),
                         llvm::join(nodeNames(kernel.getLoc()), "', '"),
                         kernel.getSchedule().value_or(""));
      worst = std::max(worst, error);
      // Later kernels are held to what this one really gave them.
      expected.front() = expected.front().copy();
      evaluator.forEachRun(
          first, [&](int64_t inBuffer, int64_t inCopy, int64_t bytes) {
            std::copy_n(result.data() + inCopy, bytes,
                        expected.front().data() + inBuffer);
          });
      for (auto [value, elements] : llvm::zip(kernel.getResults(), expected))
        KERF_CHECK(evaluator.bind(value, elements));
    }
    return worst;
  }

private:
  func::FuncOp model;
  SmallVector<KernelOp> kernels;
  Evaluator evaluator;
  std::vector<Literal> results;
};

/// Prints a line for each output, and returns whether all match.
Expected<bool> compareOutputs(Workload &work, double tolerance) {
  KERF_TRY(std::vector<Literal> expected,
           evaluateModel(work.compilation->source(), work.call.inputs));
  bool agrees = true;
  for (auto [info, actual, wanted] :
       llvm::zip(work.library->outputs(), work.call.outputs, expected)) {
    double error = relativeError(actual, wanted);
    agrees &= error <= tolerance;
    llvm::outs() << formatText(
        "{0}: {1} the evaluator; the error is {2:.1e} of the largest element\n",
        info.name, error <= tolerance ? "matches" : "DIFFERS from", error);
  }
  return agrees;
}

/// The library has run, and `kernels` has observed that if it was asked for.
Error judge(const Invocation &invocation, Workload &work, func::FuncOp planned,
            KernelResults &kernels) {
  const Target &target = work.compilation->target();
  if (!target.gpu)
    KERF_CHECK(checkWithGuardPages(planned, work.call));
  // The roundings of narrow floats add up from layer to layer.
  constexpr double exact = 1e-4, growth = 4;
  double ofKernel = toleranceFor(planned, target),
         ofModel = ofKernel > exact ? growth * ofKernel : ofKernel;
  KERF_TRY(bool agrees,
           compareOutputs(work, invocation.tolerance.value_or(ofModel)));
  if (!invocation.eachKernel) {
    if (agrees)
      return Error::success();
    if (!KernelResults::suits(planned))
      return makeError(KernelResults::limit);
    KERF_CHECK(kernels.observe(work.call));
  }
  KERF_TRY(double worst,
           kernels.compare(invocation.tolerance.value_or(ofKernel)));
  if (!agrees)
    return makeError("no kernel differs by itself; rounding has added up, or a "
                     "pass is at fault (try --disable-pass)");
  llvm::outs() << formatText(
      "all {0} kernels match the evaluator; the worst error "
      "is {1:.1e} of the largest element\n",
      kernelsOf(planned).size(), worst);
  return Error::success();
}

} // namespace

Error verifyCommand(const Invocation &invocation) {
  if (isLibraryFile(invocation.file))
    return makeError("{}: this is a library, but verify needs the model",
                     invocation.file);
  KERF_TRY(Workload work,
           Workload::open(invocation, Workload::MissingInputs::MakeUp));
  KERF_TRY(func::FuncOp planned, work.compilation->planned());
  if (invocation.eachKernel && !KernelResults::suits(planned))
    return makeError("{}: {}", invocation.file, KernelResults::limit);
  KernelResults kernels(planned);
  kerf_seed(work.library->model(), 0); // As the evaluator has it.
  KERF_CHECK(within(invocation.file, invocation.eachKernel
                                         ? kernels.observe(work.call)
                                         : work.call.run()));
  if (!invocation.output.empty())
    KERF_CHECK(work.writeOutputs(invocation.output));
  return within(invocation.file, judge(invocation, work, planned, kernels));
}

} // namespace kerf
