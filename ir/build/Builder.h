// Builds graphs as NumPy would: operands broadcast, negative axes count from
// the end, and arithmetic is written with operators.
//
// A bad operand does not stop the caller. The builder keeps the first error and
// goes on with placeholders, so that an importer entry reads as its formula.

#pragma once

#include "ir/Flow.h"
#include "ir/Literal.h"

namespace kerf {

class Callee;
class GraphBuilder;

/// A value in the graph that is being built.
class Tensor {
public:
  Tensor() = default;
  Tensor(GraphBuilder &builder, Value value) : builder(&builder), ir(value) {}

  explicit operator bool() const { return bool(ir); }
  Value value() const { return ir; }
  GraphBuilder &graph() const { return *builder; }
  TensorType type() const { return typeOf(ir); }
  Type elementType() const { return elementTypeOf(ir); }
  ArrayRef<SymInt> shape() const { return shapeOf(ir); }
  int64_t rank() const { return type().getRank(); }

  /// `axis` counted from the front. An error, and 0, if there is no such axis.
  int64_t axis(int64_t axis) const;
  /// The same for several, sorted.
  Axes axes(ArrayRef<int64_t> axes) const;
  SymInt extent(int64_t axis) const;

private:
  GraphBuilder *builder = nullptr;
  Value ir;
};

using Tensors = SmallVector<Tensor, 4>;

class GraphBuilder {
public:
  GraphBuilder(OpBuilder ops, Location location)
      : ops(ops), location(location) {}
  /// Inserts before `op`, with its location.
  explicit GraphBuilder(Operation *op) : ops(op), location(op->getLoc()) {}

  OpBuilder ops;
  Location location;
  /// If set, it may refuse an operation once that has its type.
  std::function<Error(Operation *)> admit;

  Tensor operator()(Value value) { return {*this, value}; }

  Tensor constant(const Literal &literal);
  Tensor fill(Type elementType, ArrayRef<SymInt> shape, TypedAttr value);
  Tensor fill(Type elementType, ArrayRef<SymInt> shape, double value);
  /// An int64 tensor whose elements are a formula of their coordinates.
  Tensor iota(ArrayRef<SymInt> shape,
              function_ref<SymInt(const Index &)> formula);
  /// An int64 tensor of `values`.
  Tensor sizes(ArrayRef<SymInt> values, ArrayRef<SymInt> shape);

  /// Creates an operation whose type follows from its operands.
  template <typename Op, typename... Args> Tensor infer(Args &&...args) {
    return create<Op>(TensorType::get(ops.getF32Type(), {}),
                      std::forward<Args>(args)...);
  }
  template <typename Op, typename... Args> Tensor create(Args &&...args) {
    return finish(createOp<Op>(ops, location, std::forward<Args>(args)...));
  }
  /// Gives the new `op` its type, and folds it.
  Tensor finish(Operation *op);

  /// An error if the relation cannot hold, and a run-time check if it may not.
  void require(Relation relation, const SymInt &a, const SymInt &b,
               StringRef purpose);

  /// Keeps the error if it is the first, and returns a placeholder.
  template <typename... Args>
  Tensor fail(FormatString<Args...> pattern, const Args &...args) {
    if (!failed())
      error = kerf::formatText(pattern, args...);
    return fill(ops.getF32Type(), {}, 0.0);
  }
  bool failed() const { return !error.empty(); }
  Error takeError();

  /// Whether `extent` may turn out to be 1 where `other` is not.
  bool mayStretch(const SymInt &extent, const SymInt &other) const;
  /// Pairs of extents for which it may not, as is known from elsewhere.
  SmallVector<std::pair<SymInt, SymInt>> rigid;
  /// Whether none may, as the model has settled what it broadcasts.
  bool isAllRigid = false;

  /// A dimension that is new, and that something must define.
  SymInt lateDimension(DimensionRange range);
  int64_t lateCount = 0;
  /// `value`, as the branch or the loop that is being built sees it.
  Value bringIn(Value value);

private:
  friend class Callee;
  Callee *callee = nullptr;
  std::string error;
};

//===- Movement -----------------------------------------------------------===//

/// result[i] = source[map(i)]
Tensor view(Tensor source, ArrayRef<SymInt> shape,
            function_ref<Index(const Index &)> map);
Tensor reshape(Tensor source, ArrayRef<SymInt> shape);
/// Axis `i` of the result is axis `order[i]` of the source.
Tensor transpose(Tensor source, ArrayRef<int64_t> order);
Tensor moveAxis(Tensor source, int64_t from, int64_t to);
/// `count` elements of `axis`, which are known to be there.
Tensor slice(Tensor source, int64_t axis, const SymInt &start,
             const SymInt &count, const SymInt &step = 1);
/// `axes` are those of the result.
Tensor unsqueeze(Tensor source, ArrayRef<int64_t> axes);
Tensor squeeze(Tensor source, ArrayRef<int64_t> axes);
/// `source`, whose `axis` must turn out to have `extent`.
Tensor withExtent(Tensor source, int64_t axis, const SymInt &extent);
Tensor concat(ArrayRef<Tensor> parts, int64_t axis);
Tensor pad(Tensor source, ArrayRef<SymInt> before, ArrayRef<SymInt> after,
           TypedAttr value);
/// Surrounds `x` with a scalar that need not be constant.
Tensor padWith(Tensor x, ArrayRef<SymInt> before, ArrayRef<SymInt> after,
               Tensor value);
/// What an index below zero means.
enum class Negatives : uint8_t { FromEnd, Refused };
/// Replaces `axis` by the axes of `indices`, as numpy.take does.
Tensor take(Tensor source, Tensor indices, int64_t axis,
            Negatives negatives = Negatives::FromEnd);
Tensor takeAlongAxis(Tensor source, Tensor indices, int64_t axis,
                     Negatives negatives = Negatives::FromEnd);

/// `x` from its last element to its first.
Tensor reverse(Tensor x, int64_t axis);
/// Joins tensors along a new axis.
Tensor stack(ArrayRef<Tensor> parts, int64_t axis);
/// The elements at `position` of `axis`, which goes.
Tensor pick(Tensor x, int64_t axis, const SymInt &position);
inline Tensor flatten(Tensor x) { return reshape(x, numElements(x.shape())); }
/// Each element is its own coordinate along `axis`.
Tensor coordinates(GraphBuilder &graph, ArrayRef<SymInt> shape, int64_t axis,
                   Type elementType = {});

//===- Broadcasting -------------------------------------------------------===//

Tensor broadcastTo(Tensor source, ArrayRef<SymInt> shape);
Shape broadcastShapes(GraphBuilder &graph, ArrayRef<SymInt> a,
                      ArrayRef<SymInt> b);
/// Just the `kerf.stretch`, whose extents something else requires to fit.
Tensor stretch(Tensor source, ArrayRef<SymInt> shape);
/// The pairs of extents that `model` broadcasts, but whose first cannot be
/// stretched without breaking another of its requirements.
SmallVector<std::pair<SymInt, SymInt>> findRigidExtents(func::FuncOp model);

//===- Elementwise --------------------------------------------------------===//

using ScalarBody = function_ref<Value(OpBuilder &, Location, ValueRange)>;
Tensor map(ArrayRef<Tensor> inputs, Type resultType, ScalarBody body);

/// Either side of a binary operation may be a number.
struct Operand {
  Operand(Tensor tensor) : tensor(tensor) {}
  Operand(double number) : number(number) {}
  Tensor tensor;
  double number = 0;
};

Tensor operator+(Operand a, Operand b);
Tensor operator-(Operand a, Operand b);
Tensor operator*(Operand a, Operand b);
/// Integers round towards zero, and a remainder has the dividend's sign.
Tensor operator/(Operand a, Operand b);
Tensor operator%(Operand a, Operand b);
Tensor operator&(Operand a, Operand b);
Tensor operator|(Operand a, Operand b);
Tensor operator^(Operand a, Operand b);
Tensor operator<(Operand a, Operand b);
Tensor operator<=(Operand a, Operand b);
inline Tensor operator>(Operand a, Operand b) { return b < a; }
inline Tensor operator>=(Operand a, Operand b) { return b <= a; }
Tensor equal(Operand a, Operand b);
Tensor notEqual(Operand a, Operand b);
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);
Tensor pow(Operand base, Operand exponent);
Tensor where(Tensor condition, Operand ifTrue, Operand ifFalse);
Tensor operator-(Tensor x);
Tensor abs(Tensor x);
inline Tensor clamp(Tensor x, Operand low, Operand high) {
  return minimum(maximum(x, low), high);
}
/// A count outside the type's width shifts all bits out.
Tensor shift(Tensor x, Tensor count, bool isLeft);
/// The same bits, as a type of the same width.
Tensor bitCast(Tensor x, Type elementType);
Tensor convert(Tensor x, Type elementType);
/// `x`, to be stored as another type with the same scalar type. Unlike
/// `convert`, this need not round.
Tensor relabel(Tensor x, Type elementType);
/// `x`, as f32 if it is a 16-bit float.
Tensor widen(Tensor x);

/// Applies the floating-point function `name` of the math dialect.
Tensor applyReal(StringRef name, Tensor x);
template <typename Op> Tensor applyReal(Tensor x) {
  return applyReal(Op::getOperationName(), x);
}
inline Tensor exp(Tensor x) { return applyReal<math::ExpOp>(x); }
inline Tensor log(Tensor x) { return applyReal<math::LogOp>(x); }
inline Tensor sqrt(Tensor x) { return applyReal<math::SqrtOp>(x); }
inline Tensor tanh(Tensor x) { return applyReal<math::TanhOp>(x); }
inline Tensor floor(Tensor x) { return applyReal<math::FloorOp>(x); }
inline Tensor ceil(Tensor x) { return applyReal<math::CeilOp>(x); }
/// To the nearest, and to even on a tie.
inline Tensor round(Tensor x) { return applyReal<math::RoundEvenOp>(x); }
inline Tensor sigmoid(Tensor x) { return 1 / (1 + exp(-x)); }
/// The exact GELU, x * Phi(x), as one map.
Tensor gelu(Tensor x);
/// Whether `map` is one that `gelu` has made.
bool isGelu(MapOp map);

//===- Anchors ------------------------------------------------------------===//

/// The reduced axes stay, with extent 1.
Tensor reduce(Combiner combiner, Tensor source, ArrayRef<int64_t> axes);
Tensor mean(Tensor source, ArrayRef<int64_t> axes);
Tensor softmax(Tensor source, ArrayRef<int64_t> axes, bool log = false);
/// A slice that is all -infinity gives zeros.
Tensor maskableSoftmax(Tensor source, int64_t axis);
Tensor normalize(Tensor source, ArrayRef<int64_t> axes, double epsilon,
                 bool centered = true);
Tensor matmul(Tensor lhs, Tensor rhs);
/// These two take and give channels-last tensors.
Tensor conv(Tensor source, Tensor filter, const Window &window);
Tensor pool(Combiner combiner, Tensor source, const Window &window);
/// The gradient of a conv's filter, as [outputs, taps..., inputs of a group].
/// The padding must be constant.
Tensor filterGradient(Tensor source, Tensor gradient, const Window &window,
                      int64_t groups);
Tensor scan(Combiner combiner, Tensor source, int64_t axis);
/// The positions of the first `count` elements in sorted order.
Tensor argsort(Tensor source, int64_t axis, const SymInt &count,
               bool descending);
/// `indices` and `updates` broadcast to the source's other axes.
Tensor scatter(Tensor source, Tensor indices, Tensor updates, int64_t axis,
               std::optional<Combiner> combiner = {});
/// The positions in a flat bool `mask` that are true. Their number is late.
Tensor truePositions(Tensor mask);

/// The attributes of `kerf.attention`.
struct AttentionKind {
  bool safe = false, maskable = false;
  std::optional<Causality> causal;
  /// If there is one, it multiplies the weights.
  Tensor kept;
};
/// Key and value may have fewer heads than the query. `adjust` scales and masks
/// the products of queries and keys, by elementwise operations alone.
Tensor attention(Tensor query, Tensor key, Tensor value,
                 const AttentionKind &kind,
                 function_ref<Tensor(Tensor products)> adjust);
/// The same, where the graph already has maps from those `products` to
/// `scores`.
Tensor attention(Tensor query, Tensor key, Tensor value,
                 const AttentionKind &kind, Value products, Value scores);

//===- Control flow -------------------------------------------------------===//

/// The value of a tensor of one integer: a late size, unless it is known.
SymInt readSize(Tensor scalar, int64_t least = -maxLateSize,
                const SymInt &most = maxLateSize);

/// A dimension that is set to `formula`, so that later formulas stay short.
SymInt nameSize(GraphBuilder &graph, const SymInt &formula);

/// An int64 scalar of 60 random bits; see `kerf.draw`.
Tensor drawKey(GraphBuilder &graph, std::optional<int64_t> seed);

/// How a branch writes an extent on which its two sides differ.
enum class Merging : uint8_t {
  Late,   // As a late dimension.
  Formula // In terms of the condition, unless that or a side is late.
};

/// The bodies below may use any tensor that is in scope. A branch that fails
/// leaves nothing behind but its error.
Tensors branch(GraphBuilder &graph, const SymInt &condition,
               function_ref<Tensors()> then, function_ref<Tensors()> otherwise,
               Merging merging = Merging::Late);

/// The types that `body` would give, of which nothing is kept.
SmallVector<TensorType> resultTypesOf(GraphBuilder &graph,
                                      function_ref<Tensors()> body);

struct Iteration {
  Tensors carried, slices;
  /// 0 ends the loop after this step.
  SymInt proceeds = 1;
};
/// Returns the last state, and then the stacked slices. `body` may be called
/// several times.
Tensors
loop(GraphBuilder &graph, const SymInt &count, ArrayRef<Tensor> initial,
     function_ref<Iteration(const SymInt &step, const Tensors &carried)> body);

} // namespace kerf
