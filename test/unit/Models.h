// Builds small models for the tests, and takes them through the back end.

#pragma once

#include "autotune/measure/IsolatedKernel.h"
#include "codegen/library/Link.h"
#include "codegen/schedule/Generator.h"
#include "ir/build/Builder.h"
#include "passes/Passes.h"

#include "mlir/Pass/PassManager.h"

#include <gmock/gmock.h>

namespace kerf::test {

/// The message of `error`; "" for success.
inline std::string messageOf(Error error) {
  return llvm::toString(std::move(error));
}

template <typename T> T valueOf(Expected<T> result) {
  if (!result)
    throw std::runtime_error(messageOf(result.takeError()));
  return std::move(*result);
}

class ModelTest : public testing::Test {
protected:
  ModelTest() {
    context.loadDialect<KerfDialect>();
    reset();
  }

  void reset() {
    module = ModuleOp::create(graph.location);
    graph.ops.setInsertionPointToEnd(module->getBody());
    model = func::FuncOp::create(graph.ops, graph.location, "main",
                                 graph.ops.getFunctionType({}, {}));
    graph.ops.setInsertionPointToEnd(model.addEntryBlock());
  }

  Tensor input(ArrayRef<SymInt> shape, Type type = {}) {
    return graph(model.front().addArgument(
        TensorType::get(type ? type : real, shape), graph.location));
  }
  Tensor weight(ArrayRef<int64_t> shape) {
    return graph.constant(randomLiteral(real, shape, random));
  }

  void finish(Tensor result) {
    ASSERT_EQ(messageOf(graph.takeError()), "");
    func::ReturnOp::create(graph.ops, graph.location, result.value());
    model.setType(graph.ops.getFunctionType(model.front().getArgumentTypes(),
                                            result.type()));
  }

  template <typename... Passes>
  static void runPasses(ModuleOp target, Passes... passes) {
    PassManager manager(target.getContext(), ModuleOp::getOperationName(),
                        PassManager::Nesting::Implicit);
    (manager.addPass(std::move(passes)), ...);
    ASSERT_TRUE(succeeded(manager.run(target)));
  }

  /// Finishes a model that must fuse into one kernel.
  Problem problemOf(Tensor result, const Target &target) {
    finish(result);
    runPasses(*module, createSimplifyPass(), createRecomposePass(),
              createFusePass(), createMergeKernelsPass());
    auto kernels = llvm::to_vector(model.getOps<KernelOp>());
    EXPECT_EQ(kernels.size(), 1U);
    WeightAnalysis weights;
    return Problem::of(kernels.back(), target, weights);
  }

  /// `tamper` gets each kernel once it has been planned.
  static PendingFile link(ModuleOp scheduled, const Target &target,
                          function_ref<void(KernelOp)> tamper = {}) {
    runPasses(scheduled, createPreparePass());
    for (KernelOp kernel : kernelsOf(modelIn(scheduled)))
      if (Problem preparing{kernel, target}; !kernel.getSchedule())
        applySchedule(kernel, preparing, suggestSchedules(preparing).front());
    runPasses(scheduled, createPlanMemoryPass());
    if (tamper)
      scheduled.walk(tamper);
    PendingFile library = valueOf(PendingFile::temporary("so"));
    EXPECT_EQ(messageOf(writeLibrary(Program{target, {modelIn(scheduled)}},
                                     {"test"}, library)),
              "");
    return library;
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  GraphBuilder graph{OpBuilder(&context), UnknownLoc::get(&context)};
  Type f32 = graph.ops.getF32Type();
  Type real = f32; // Of inputs and weights.
  OwningOpRef<ModuleOp> module;
  func::FuncOp model;
  std::mt19937 random;
};

} // namespace kerf::test
