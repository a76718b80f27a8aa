// Emits loops, index arithmetic and memory accesses, in terms of symbolic
// integers. An index stays a formula until it is used, so that divisions cancel
// and an access can be seen to be contiguous.

#pragma once

#include "ir/Dialect.h"
#include "target/Target.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace kerf {

/// The elements that one vector computes. A value that is the same in all lanes
/// stays a scalar. At least one lane is always active.
struct Lanes {
  int64_t width = 1;
  SymInt id;  // The lane's number, for use in indices.
  Value mask; // Null if all are active.
  /// Set if the mask is known to be of just this many first lanes.
  std::optional<SymInt> prefix;

  /// What `index` is in the first lane.
  SymInt inFirst(const SymInt &index) const { return index.substitute(id, 0); }
};

/// The lanes of `value`; 1 for a scalar.
int64_t widthOf(Value value);
/// `scalar`, or a vector of `width` of them.
Type widen(Type scalar, int64_t width);

inline constexpr int64_t cacheLine = 64;

struct Pointer {
  Value base;
  Type element;
  SymInt offset; // In elements.
  /// The bytes that `base` is a multiple of, if that is more than an element.
  int64_t alignment = 1;

  Pointer operator+(const SymInt &elements) const {
    return {base, element, offset + elements, alignment};
  }
};

/// The largest power of two, up to `limit`, that `value` is a multiple of.
int64_t alignmentOf(const SymInt &value, int64_t limit);

/// `size` positions from `first`.
struct Span {
  SymInt first, size;
};

/// Holds where `index` is in [0, extent).
struct Bound {
  SymInt index, extent;
};
SmallVector<Bound> boundsOf(ArrayRef<SymInt> index, ArrayRef<SymInt> shape);
/// Those that keep a window's `position` out of the padding around `source`.
SmallVector<Bound> paddingBounds(const Window &window,
                                 ArrayRef<SymInt> position, Value source);

/// What the functions of one generated module share.
struct ModuleContext {
  ModuleOp module;
  /// The model's symbolic dimensions, in the order of their run-time array.
  SmallVector<SymInt> dimensions;
  /// The CPU that the code is for; null for a GPU's.
  const Target *cpu = nullptr;

  /// Declares the function if it is new.
  LLVM::LLVMFuncOp function(StringRef name, Type result,
                            ArrayRef<Type> arguments);
};

class Emitter {
public:
  using Values = SmallVector<Value, 4>;

  /// Starts the body of `function`, whose argument `dimensionsAt` is the array
  /// of dimensions.
  Emitter(ModuleContext &context, LLVM::LLVMFuncOp function,
          unsigned dimensionsAt);
  /// Starts the body of `function`, whose last arguments are the dimensions.
  /// The caller makes sure that `indexType` is wide enough.
  Emitter(ModuleContext &context, LLVM::LLVMFuncOp function, Type indexType);
  Emitter(const Emitter &) = delete;
  virtual ~Emitter() = default;

  ModuleContext &context;
  OpBuilder builder;
  const Type f32, i32, i64, pointerType, indexType;

  template <typename Op, typename... Args> Op create(Args &&...args) {
    return Op::create(builder, location, std::forward<Args>(args)...);
  }
  Value argument(unsigned position) { return function.getArgument(position); }
  Value dimensionArray() const { return dimensions; }
  Value constant(TypedAttr value) { return create<arith::ConstantOp>(value); }
  /// A zero of `element`'s scalar type, in each of `width` lanes.
  Value zero(Type element, int64_t width = 1) {
    return spread(constant(scalarAttribute(element, 0)), width);
  }
  /// `value`, as a scalar or a vector like `like`.
  Value constantLike(Value like, double value);
  /// A pointer to a constant C string.
  Value text(StringRef contents);
  /// Declares the function if it is new. `result` is null if it has none.
  Value call(StringRef name, Type result = {}, ValueRange arguments = {});

  //===- Integers ---------------------------------------------------------===//

  /// An `indexType`, or a vector of them if `value` differs between lanes.
  Value integer(const SymInt &value);
  /// The same as an i64, for a value that is data, and so may be of any size.
  Value wideInteger(const SymInt &value);
  /// Sign-extends or truncates.
  Value resize(Value value, Type scalar);
  /// Computes now those divisions in `value` that can be, to spare a loop them.
  void precompute(const SymInt &value);
  /// Makes `value`, which must be in [0, extent), an index.
  SymInt bind(Value value, const SymInt &extent);
  /// Computes `value` once, and takes it to be in [0, extent) from here on.
  SymInt assume(const SymInt &value, const SymInt &extent);
  /// An index that has no value, for asking how an address depends on it.
  SymInt probe(const SymInt &extent) {
    return SymInt::index(nextIndex++, extent);
  }
  /// Reads the array of dimensions afresh from here on, as it has changed.
  void forgetDimensions() { known.emplace_back(); }
  bool isVarying(const SymInt &value) const;
  /// An i1, or a vector of them. Null if all of `bounds` provably hold.
  Value holds(ArrayRef<Bound> bounds, const Lanes &lanes = {});

  //===- Control ----------------------------------------------------------===//

  void loop(const SymInt &count, function_ref<void(SymInt)> body);
  Values loop(const SymInt &count, ValueRange initial,
              function_ref<Values(SymInt, ValueRange)> body);
  void loops(ArrayRef<SymInt> shape, function_ref<void(const Index &)> body);
  Values loops(ArrayRef<SymInt> shape, ValueRange initial,
               function_ref<Values(const Index &, ValueRange)> body);
  Values branch(Value condition, TypeRange results, function_ref<Values()> then,
                function_ref<Values()> otherwise);
  /// Makes all that follows, up to `endFunction`, the body of a loop.
  SymInt loopToEnd(const SymInt &count);
  void endFunction();
  /// Runs `body` at least once. It gives whether to go on, and then the values.
  Values repeat(ValueRange initial, function_ref<Values(ValueRange)> body);
  /// Runs `body` if `condition` holds, or is null.
  void when(Value condition, function_ref<void()> body);
  /// Runs `body` if `a < b`.
  void whenLess(const SymInt &a, const SymInt &b, function_ref<void()> body);

  /// Covers the part of `span` that is below `total` with whole vectors, and
  /// then a masked one. `span` is aligned to `width`.
  void vectors(const Span &span, const SymInt &total, int64_t width,
               function_ref<void(SymInt, const Lanes &)> body);
  void vectors(const SymInt &total, int64_t width,
               function_ref<void(SymInt, const Lanes &)> body);
  /// Covers [0, total) likewise, carrying values.
  Values vectors(const SymInt &total, int64_t width, ValueRange initial,
                 function_ref<Values(SymInt, const Lanes &, ValueRange)> body);
  /// `width` lanes, of which the first `active` are.
  Lanes makeLanes(int64_t width, const SymInt &active);
  /// The mask of just those lanes.
  Value firstLanes(int64_t width, const SymInt &active);

  /// `inside` where `bounds` hold, and `outside` elsewhere. Each is computed
  /// only for its own lanes, so it may load what only those lanes have.
  Value guarded(ArrayRef<Bound> bounds, const Lanes &lanes, Type scalar,
                function_ref<Value(const Lanes &)> inside,
                function_ref<Value(const Lanes &)> outside);
  /// The same, with a way round the masks for a vector that is all inside.
  Value mostlyInside(ArrayRef<Bound> bounds, const Lanes &lanes, Type scalar,
                     function_ref<Value(const Lanes &)> inside,
                     function_ref<Value(const Lanes &)> outside);
  Value anyLane(Value condition, const Lanes &lanes);

  //===- Memory -----------------------------------------------------------===//

  /// The step of `offset` from lane to lane, if there is just one.
  std::optional<SymInt> laneStride(const SymInt &offset,
                                   const Lanes &lanes) const;
  Value address(const Pointer &pointer);
  /// Gives a scalar type, as `store` takes one: f32 for a narrow float.
  Value load(const Pointer &from, const Lanes &lanes = {});
  void store(Value value, const Pointer &to, const Lanes &lanes = {});
  void prefetch(const Pointer &at);

  /// `value` in each of `width` lanes, unless it is a vector already.
  Value spread(Value value, int64_t width);
  /// `a Op b`, on lanes if either has them. A null side gives the other.
  template <typename Op> Value combine(Value a, Value b) {
    if (!a || !b)
      return a ? a : b;
    a = spread(a, widthOf(b));
    return create<Op>(a, spread(b, widthOf(a)));
  }

protected:
  /// What the function does last, after the loops of `loopToEnd`.
  virtual void emitEnding() {}
  /// The two halves of `load`. The first leaves elements as memory has them.
  Value loadStored(const Pointer &from, const Lanes &lanes);
  Value fromStored(Value value, Type element);

private:
  struct Known {
    AtomRef atom;
    Value value;
  };

  /// Knows no dimensions yet.
  Emitter(ModuleContext &context, LLVM::LLVMFuncOp function, Type indexType,
          std::nullptr_t);

  /// Emits `body` into `block`, and forgets what it computed afterwards.
  void inBlock(Block *block, function_ref<Values()> body);
  Value integer(const SymInt &value, Type type);
  Value atomValue(const AtomRef &atom, Type type);
  Value divide(const Atom &atom, Type type);
  /// Null unless `atom` has been computed, and in `type` if one is given.
  Value lookUp(const Atom &atom, Type type = {}) const;
  Value isNonNegative(const SymInt &value, const Lanes &lanes);
  Value activeMask(const Lanes &lanes);
  /// Each active lane's distance from the first; empty unless all are known.
  Axes laneOffsets(const Pointer &pointer, const Lanes &lanes) const;
  /// Null unless the lanes lie near each other.
  Value loadShuffled(const Pointer &first, Axes offsets, int64_t width);
  /// For lanes that have a mask, and lie a few elements apart.
  Value loadSpaced(const Pointer &first, int64_t stride, const Lanes &lanes);
  void storeStored(Value value, const Pointer &to, const Lanes &lanes);
  /// Stores the first `count` lanes, with no mask.
  void storePrefix(Value value, Pointer to, const SymInt &count);

  LLVM::LLVMFuncOp function;
  Location location;
  Value dimensions;
  unsigned nextIndex = 0;
  SmallVector<Known> known; // Those that dominate the insertion point. A blank
                            // one hides those before it.
  size_t knownOutsideLoops = SIZE_MAX; // Before the first `loopToEnd`.
  DenseSet<unsigned> varyingIndices;
};

/// Part `part` of [0, total), when that is cut into `parts` nearly equal ones.
Span evenPart(const SymInt &total, const SymInt &parts, const SymInt &part);

} // namespace kerf
