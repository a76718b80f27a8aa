// A kernel as a GPU runs it: the code of one thread in a grid of blocks.

#pragma once

#include "codegen/cuda/Prelude.h"
#include "codegen/cuda/TensorView.h"
#include "codegen/schedule/TypedGenerator.h"

namespace kerf::cuda {

inline constexpr int64_t warpSize = Gpu::warpSize;
/// The most that a thread moves at once. All buffers are aligned to it.
inline constexpr int64_t chunkBytes = 16;

/// How a kernel's blocks are launched.
struct BlockShape {
  int64_t threads = 0, sharedBytes = 0;
  /// How many neighbours run together, and reach each other's shared memory.
  int64_t clusterBlocks = 1;
  /// How many a multiprocessor must have registers for; 0 for any number.
  int64_t residentBlocks = 0;
  /// How often they are launched, one grid after another.
  int64_t phases = 1;
  /// Whether each takes every so-manyth task, as the blocks may be fewer.
  bool isPersistent = false;
};

class BlockEmitter final : public KernelEmitter {
public:
  /// The function of `kernel`, with the parameters that runtime/cuda/Program.h
  /// describes. Gives their `names`.
  static LLVM::LLVMFuncOp declare(ModuleContext &context, KernelOp kernel,
                                  StringRef name,
                                  SmallVectorImpl<std::string> &names);
  BlockEmitter(ModuleContext &context, LLVM::LLVMFuncOp function,
               KernelOp kernel);

  BlockShape block;
  SmallVector<View> views;
  SmallVector<std::string> faultNodes;
  /// This thread's number in its block.
  SymInt thread;

  /// Splits the kernel into a grid of blocks, and returns this block's
  /// coordinates.
  Index beginBlocks(ArrayRef<SymInt> grid, int64_t threadsPerBlock);
  /// Those of one block: `turns` of them, each `stride` after the one before.
  struct Tasks {
    SymInt first, stride = 0, turns = 1;
    SymInt at(const SymInt &turn) const { return first + turn * stride; }
  };
  /// The same for `count` tasks, with only as many blocks as the GPU holds.
  Tasks beginPersistentBlocks(const SymInt &count, int64_t threadsPerBlock);
  /// The point of `grid` that has the number `task`, which must be within it.
  Index pointOfTask(const SymInt &task, ArrayRef<SymInt> grid);
  /// A task for a block at each point of a grid.
  struct Phase {
    Shape grid;
    std::function<void(const Index &)> task;
  };
  /// In place of `beginBlocks`: each phase starts once the one before has
  /// ended.
  void runPhases(ArrayRef<Phase> phases, int64_t threadsPerBlock,
                 const Gpu &gpu);
  /// Deals out the cells of `shape` to the block's threads.
  void distribute(ArrayRef<SymInt> shape,
                  function_ref<void(const Index &)> body);

  /// Whether `input` may be read before `awaitPredecessor`.
  bool isConstant(BlockArgument input) const {
    return constants[input.getArgNumber()];
  }
  /// A kernel may start while the one before it runs. Each thread must come
  /// here before it touches any global memory but constants.
  void awaitPredecessor() { create<AwaitPredecessorOp>(); }
  /// Gives the kernel a parameter for the copy engine.
  Value addView(const View &view);

  /// All of the block's threads must come to it.
  void barrier() { create<BarrierOp>(); }
  void commitCopies() { create<CommitCopiesOp>(); }
  void awaitCopies(int64_t pending) { create<AwaitCopiesOp>(pending); }
  /// The `value` of the lane whose number is this one's XOR `mask`.
  Value exchange(Value value, int64_t mask);
  /// Combines `value` among the lanes of a warp that differ only in the bits
  /// from `lowest` up to, but without, `end`. All lanes must come to it.
  Value combineInWarp(Combiner combiner, Type elementType, Value value,
                      int64_t lowest, int64_t end);

  /// The same place. All of its offset but the constant, and the terms that
  /// `vary` in a loop, is added to its base once and for all.
  Pointer pin(const Pointer &pointer, function_ref<bool(const SymInt &)> vary);
  /// The address of a pointer that is pinned in shared memory. One register of
  /// the warp then serves all that are in the same stage.
  Value addressInStage(const Pointer &pinned);

  /// Memory of the block's own.
  Pointer allocateShared(Type element, int64_t count);
  /// Lets later allocations overlap the earlier ones.
  void releaseShared() { sharedEnd = 0; }
  /// Memory that all blocks share, for this kernel's time.
  Pointer allocateGlobal(Type element, const SymInt &count);
  /// `MaxCounters` i32 that are 0 before the kernel, and must be after it.
  Pointer counters();

  Values lanesOf(Value value);
  /// A scalar, if there is just one.
  Value vectorOf(ValueRange lanes);

private:
  Value emitMap(MapOp map, ValueRange inputs) override;
  void noteFault(StringRef node, Value index, Value extent) override;
  Pointer workspace(size_t parameter, Type element, const SymInt &offset,
                    const SymInt &count);

  const Type globalPointer;
  LLVM::LLVMFuncOp function;
  const SmallVector<bool> constants;
  Value shared;
  int64_t sharedEnd = 0;
};

template <template <typename> class Choices>
using BlockGenerator = TypedGenerator<Choices, BlockEmitter>;

/// About as many threads, and blocks, as it takes to hide the latency of
/// memory.
inline int64_t busyThreads(const Gpu &gpu) { return 256 * gpu.multiprocessors; }
inline int64_t busyBlocks(const Gpu &gpu) { return 2 * gpu.multiprocessors; }

/// The elements of `type` in a chunk.
inline int64_t chunkOf(Type type) { return chunkBytes / byteWidthOf(type); }

/// The lanes that move a whole chunk of the narrowest float that `kernel` has
/// in memory.
int64_t fullLanes(KernelOp kernel);

} // namespace kerf::cuda
