// A kernel as a CPU runs it: a function that computes one of many tasks.

#pragma once

#include "codegen/schedule/TypedGenerator.h"

namespace kerf::cpu {

/// The lines that one call of a chain's kernel computes.
struct Band {
  SymInt images, height, image;
  Span lines;
};

class TaskEmitter final : public KernelEmitter {
public:
  /// `function` has the type `Kernel` of runtime/Program.h.
  TaskEmitter(ModuleContext &context, LLVM::LLVMFuncOp function,
              KernelOp kernel);

  /// Splits the kernel into a grid of tasks, and returns this call's
  /// coordinates. In a chain, the grid covers just the band, and one call does
  /// all of it.
  Index beginTasks(ArrayRef<SymInt> grid);
  /// Memory of this task's own, aligned to a cache line.
  Pointer allocate(Type element, const SymInt &count);

  /// Memory that all tasks share. It starts with anything in it.
  Pointer allocateShared(Type element, const SymInt &count);
  /// Runs `body` in the task that comes here last, which sees all that the
  /// others have stored.
  void whenAllHaveArrived(function_ref<void()> body);

  /// Of `count` things that lie evenly along all lines, those that this call
  /// covers: all of them, unless it has a band.
  Span coveredOf(const SymInt &count) const;

  std::optional<Band> band;

private:
  /// Each call of a kernel with tallies has a row of totals, and does a fixed
  /// run of the tasks. So the order of each sum does not depend on the threads.
  struct Totals {
    int64_t rows = 0, rowLength = 0;
    Pointer all, own;
    SmallVector<int64_t> starts; // In a row, for each result.
  };

  /// Returns the number of the task that is next.
  Value beginTallies(const SymInt &tasks);
  void addToTally(unsigned number, Value value, const SymInt &position,
                  const Lanes &lanes) override;
  void emitEnding() override;
  void noteFault(StringRef node, Value index, Value extent) override;
  /// The same place as `own`, in the first thread's scratch.
  Pointer inFirstScratch(const Pointer &own);

  Totals totals;
  /// How often the code after `beginTasks` runs; for tallies, their ending.
  SymInt arrivalCount;
};

template <template <typename> class Choices>
using TaskGenerator = TypedGenerator<Choices, TaskEmitter>;

/// Adds the scheduled `kernel` to the module, as the function `name`.
Launch generateKernel(ModuleContext &context, KernelOp kernel, StringRef name,
                      const Target &target);

} // namespace kerf::cpu
