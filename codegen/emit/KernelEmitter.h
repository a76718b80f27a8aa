// Gives a generator the kernel's operations as loads and stores. The generator
// writes the loop nest of the anchor. It asks for an operand's element, and
// gets whatever was fused before the anchor; it hands over a result's element,
// and whatever was fused after the anchor is applied on the way to memory.

#pragma once

#include "codegen/emit/Scalars.h"
#include "ir/Kernels.h"

namespace kerf {

/// Where `tensor[index]` is in a kernel's input, if only views lie between.
struct Access {
  BlockArgument input;
  SymInt offset;
};
std::optional<Access> findAccess(Value tensor, ArrayRef<SymInt> index);

/// Whether `pad` leaves all axes after `axis` as they are.
bool isLastPadded(PadOp pad, size_t axis);

/// What the host must provide for a kernel.
struct Launch {
  /// The calls on a CPU, or the blocks on a GPU.
  SymInt tasks;
  SymInt scratchBytes;
  /// The sizes that must stay below `maxInt32Index`.
  Shape int32Sizes;
  /// What the code takes the sizes to be, as they nearly always are. Where one
  /// of these fails, the host launches the kernel's general form instead.
  SmallVector<Bound> assumptions;
};
/// For 32-bit indices. It leaves room for a tile to overhang its tensor.
inline constexpr int64_t maxInt32Index = 1 << 30;

class KernelEmitter : public Emitter {
public:
  KernelOp kernel;
  Operation *const anchor;
  Launch launch;
  /// Elements of an inner conv that the generator has worked out, for whichever
  /// index is asked for next. Others take a loop.
  DenseMap<Value, Value> supplied;

  /// Whether the code may rely on `bound`. It may not in the general form.
  bool assumes(const Bound &bound);

  /// `tensor[index]`, for a tensor that does not depend on the anchor.
  Value element(Value tensor, const Index &index, const Lanes &lanes);
  /// Where `tensor[index]` is. `findAccess` must be able to tell.
  Pointer pointerTo(Value tensor, const Index &index);
  /// A scale or a zero point of a `kerf.unpack`, as f32.
  Value parameter(Value tensor, const Index &index, const Lanes &lanes);
  /// Stores all results that belong to the anchor's `value` at `index`. With no
  /// anchor, `index` is the first result's and `value` is null. A norm or a
  /// softmax gives its `source` element too, which is then not computed again.
  /// Each element must be finished once, as a tally would count it again.
  void finish(Value value, const Index &index, const Lanes &lanes,
              Value source = {});

  /// The same, for a tile that has moved back over another. Tallies count only
  /// the elements where `isNew` holds.
  void finishOverlapping(ArrayRef<Bound> isNew, Value value, const Index &index,
                         const Lanes &lanes);

  /// The same, but it stores only if `condition` holds, or is null.
  void finishIf(Value condition, Value value, const Index &index,
                const Lanes &lanes);

  /// Loads now what a `finish` at `index` will read of the inputs that `filter`
  /// takes, or of all. That must come later in the same scope, or within it.
  void preloadFinish(const Index &index, const Lanes &lanes,
                     function_ref<bool(BlockArgument)> filter = {});
  /// Starts to fetch the lines that `finish` will read and write at `index`.
  void prefetchFinish(const Index &index);

  /// These two are for a kernel whose one result is its domain, rearranged.
  void storeResult(Value value, const Index &index, const Lanes &lanes);
  Value loadResult(const Index &index, const Lanes &lanes);
  /// `given`, counted from the end if negative. If that is not in [0, extent),
  /// it is 0, and the run fails in the name of `op`.
  SymInt checkedIndex(Operation *op, Value given, const SymInt &extent,
                      const Lanes &lanes);

protected:
  template <typename... Arguments>
  explicit KernelEmitter(KernelOp kernel, Arguments &&...ofEmitter)
      : Emitter(std::forward<Arguments>(ofEmitter)...), kernel(kernel),
        anchor(kernel.getAnchor()) {
    for (unsigned number : llvm::seq(kernel.getNumResults()))
      routes.push_back(*routeTo(kernel, number));
    assumeNoRepeats();
  }

  /// Makes `grid` the kernel's tasks, and returns the coordinates of number
  /// `task`.
  Index taskCoordinates(ArrayRef<SymInt> grid, Value task);
  /// The elements of `map`, for those of its inputs.
  virtual Value emitMap(MapOp map, ValueRange inputs) {
    return emitBody(*this, *map.getBody(), inputs);
  }
  /// Makes the run fail, as a gather of `node` has met `index`.
  virtual void noteFault(StringRef node, Value index, Value extent) = 0;
  /// Adds `value` to the total at `position` of the `kerf.tally` that is result
  /// `number`.
  virtual void addToTally(unsigned number, Value value, const SymInt &position,
                          const Lanes &lanes) {
    llvm_unreachable("only a CPU has tallies");
  }

  SmallVector<Pointer> buffers; // Of `tensorsOf`.

private:
  struct Computed {
    Value tensor;
    Index index;
    Value value;
  };

  struct Preloaded {
    Access access;
    Value stored;
  };

  void assumeNoRepeats();
  /// What `finish` at `index` reads with no condition, for its first result and
  /// its tallies.
  SmallVector<Access> readsOfFinish(const Index &index);
  /// Null if it was not.
  Value findPreloaded(const Access &access) const;
  Value loadInput(const Access &access, const Lanes &lanes);
  /// Computes the element of result `number` that `route` leads to from
  /// `index`, and adds it to `stores`.
  void finishAlong(ArrayRef<RouteStep> route, unsigned number,
                   const Index &index, const Lanes &lanes);
  void flushStores(const Lanes &lanes);
  /// Where the domain's element at `index` goes in result `number`.
  Pointer destination(unsigned number, const Index &index);
  Pointer pointerTo(const Access &access);
  Value compute(Value tensor, const Index &index, const Lanes &lanes);
  Value computeFresh(Operation *op, const Index &index, const Lanes &lanes);
  /// That the first of `index` is within `shape`, as the others are. Where all
  /// are walked as one, this has no division.
  Bound boundAlong(ArrayRef<SymInt> index, ArrayRef<SymInt> shape) const;
  Value concatenate(ValueRange parts, int64_t axis, Index index,
                    const Lanes &lanes);
  Value gather(GatherOp op, const Index &index, const Lanes &lanes);
  Value unpack(UnpackOp op, const Index &index, const Lanes &lanes);
  void reportFault(Operation *op, Value isBad, Value picks,
                   const SymInt &extent, const Lanes &lanes);

  SmallVector<Route, 1> routes; // To each result.
  Value anchorValue, storeCondition;
  ArrayRef<Bound> newElements; // Of the current `finishOverlapping`.
  SmallVector<Preloaded> preloaded;
  SmallVector<std::pair<Value, Pointer>, 1> stores; // Of the current `finish`.
  SmallVector<Computed> computed; // Within the current `element` or `finish`.
};

} // namespace kerf
