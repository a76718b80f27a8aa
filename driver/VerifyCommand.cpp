// Compares the library's outputs with the evaluator's, for the graph as it was
// imported. If they differ, runs again and evaluates each kernel on the very
// inputs that the library gave it, so that an error is pinned where it arises.

#include "autotune/Specimen.h"
#include "codegen/Description.h"
#include "driver/Commands.h"
#include "driver/GuardPages.h"

#include "llvm/ADT/StringExtras.h"

namespace kerf {

static Expected<std::string> findCulprit(Workload &work, double tolerance) {
  KERF_TRY(func::FuncOp model, work.compilation->planned());
  if (allDimensionsOf(model) != dimensionsOf(model) ||
      functionsOf(model).size() > 1)
    return "kernels are not compared one by one in a model with control flow "
           "or late sizes; cut it with --to";
  Evaluator evaluator;
  for (auto [argument, input] :
       llvm::zip(model.getArguments(), work.call.inputs))
    KERF_CHECK(evaluator.bind(argument, input));
  auto kernels = llvm::to_vector(model.getOps<KernelOp>());
  std::vector<Literal> results;
  auto keep = [&](size_t number, const void *elements) {
    TensorType type = kernels[number].getType();
    results.push_back(Literal::borrow(type.getElementType(),
                                      evaluator.resolve(type.getShape()),
                                      elements)
                          .copy());
  };
  KERF_CHECK(work.call.run({.observer = keep}));

  for (auto [number, kernel, result] : llvm::enumerate(kernels, results)) {
    KERF_TRY(Literal expected, evaluator.evaluate(kernel.getResult()));
    if (double error = relativeError(result, expected); error > tolerance)
      return formatText(
          "the first kernel that differs is number {0}, by {1:e1}: {2}, from "
          "nodes '{3}', with schedule '{4}'",
          number, error, labelOf(kernel),
          llvm::join(nodeNames(kernel.getLoc()), "', '"),
          kernel.getSchedule().value_or(""));
    KERF_CHECK(evaluator.bind(kernel, result));
  }
  return "no kernel differs by itself; rounding has added up, or a pass is at "
         "fault "
         "(try --disable-pass)";
}

Error verifyCommand(const Invocation &invocation) {
  if (isLibraryFile(invocation.file))
    return makeError("{}: this is a library, but verify needs the model",
                     invocation.file);
  KERF_TRY(Workload work,
           Workload::open(invocation, Workload::MissingInputs::MakeUp));
  KERF_CHECK(within(invocation.file, work.call.run()));
  if (!invocation.output.empty())
    KERF_CHECK(work.writeOutputs(invocation.output));
  KERF_TRY(std::vector<Literal> expected,
           evaluateModel(work.compilation->source(), work.call.inputs));
  // The roundings of narrow floats add up from layer to layer.
  constexpr double exact = 1e-4, growth = 4;
  KERF_TRY(func::FuncOp planned, work.compilation->planned());
  if (!work.compilation->target().gpu)
    KERF_CHECK(
        within(invocation.file, checkWithGuardPages(planned, work.call)));
  double ofKernel = toleranceFor(planned, work.compilation->target());
  double tolerance = invocation.tolerance.value_or(
      ofKernel > exact ? growth * ofKernel : ofKernel);
  bool agrees = true;
  for (auto [info, actual, wanted] :
       llvm::zip(work.library->outputs(), work.call.outputs, expected)) {
    double error = relativeError(actual, wanted);
    agrees &= error <= tolerance;
    llvm::outs() << formatText(
        "{0}: {1} the evaluator; the error is {2:e1} of the largest element\n",
        info.name, error <= tolerance ? "matches" : "DIFFERS from", error);
  }
  if (agrees)
    return Error::success();
  KERF_TRY(std::string culprit,
           findCulprit(work, invocation.tolerance.value_or(ofKernel)));
  return makeError("{}: {}", invocation.file, culprit);
}

} // namespace kerf
