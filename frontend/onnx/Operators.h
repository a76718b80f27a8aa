// What an importer entry sees: one node, with checked access to its inputs and
// attributes. Each file of operators adds its entries to the table.

#pragma once

#include "frontend/onnx/Onnx.h"
#include "ir/build/Builder.h"

#include "llvm/ADT/StringSet.h"

namespace kerf {

class Scope;

/// What a name stands for: a tensor, a sequence of them, or nothing.
struct Item {
  Item(Tensor tensor = {}) : tensor(tensor) {}
  static Item of(ArrayRef<Tensor> parts) {
    Item item;
    item.sequence.emplace(parts);
    return item;
  }
  static Item ofRows(Tensor rows) {
    Item item;
    item.rows = rows;
    return item;
  }
  bool isSequence() const { return sequence || rows; }
  bool exists() const { return tensor || isSequence(); }

  Tensor tensor;
  std::optional<Tensors> sequence;
  /// A sequence whose length is known only as the model runs: its elements,
  /// which have one shape, along a new first axis.
  Tensor rows;
};

/// How a node's import stands with the conditions that its results' ranks
/// depend on. See OpenRanks.h.
struct Inquiry {
  /// To its first questions, in order.
  SmallVector<bool> answers;
  bool mayAsk = true;
  /// The first that it had no answer to. Its results are then void.
  std::optional<SymInt> question;
};

/// A node's leading outputs. A model that uses a later one is refused.
struct Outputs : SmallVector<Item, 1> {
  using SmallVector::SmallVector;
  Outputs(Tensor only) : SmallVector{only} {}
  Outputs(Item only) : SmallVector{only} {}
  Outputs(const Tensors &all) : SmallVector(all.begin(), all.end()) {}
};

/// 8-bit `values` that stand for `(values - zero) * scale`. The other two
/// broadcast against them.
struct Quantized {
  Tensor values, scale, zero;
};

/// As with the builder, a bad request records an error and gives a placeholder.
class Node {
public:
  Node(Scope &scope, const onnx::Node &proto, SmallVector<Item> inputs,
       Inquiry &inquiry);

  GraphBuilder &graph;
  const int64_t opset;

  Tensor operator[](size_t input);
  /// Null if the input is omitted.
  Tensor optional(size_t input);
  /// All inputs; there is at least one.
  SmallVector<Tensor> inputs();
  ArrayRef<Item> items() const { return operands; }
  Item sequence(size_t input);
  /// Makes f32 of all inputs that are 16-bit floats.
  void widenInputs();
  /// What an input was dequantised from, if it was.
  std::optional<Quantized> quantized(size_t input);
  void noteDequantized(Tensor result, const Quantized &source);
  size_t outputCount() const { return proto.outputs.size(); }

  /// A short list of integers. Those that depend on data become late sizes.
  Shape sizes(size_t input);
  /// The same, but a late one that is beyond any extent is brought within
  /// range.
  Shape bounds(size_t input);
  /// An input that must follow from constants alone.
  Axes constants(size_t input);
  /// A list that was an attribute until opset `since` made it an input.
  std::optional<Shape> sizes(StringRef attribute, size_t input, int64_t since);
  std::optional<Axes> constants(StringRef attribute, size_t input,
                                int64_t since);

  bool has(StringRef attribute) const;
  /// An attribute with no default must be there.
  int64_t integer(StringRef attribute, std::optional<int64_t> otherwise = {});
  double real(StringRef attribute, double otherwise);
  StringRef text(StringRef attribute, StringRef otherwise);
  /// Text that must be one of `known`, of which the first is the default.
  StringRef choice(StringRef attribute, ArrayRef<StringRef> known);
  Axes integers(StringRef attribute, ArrayRef<int64_t> otherwise);
  std::vector<double> reals(StringRef attribute);
  std::vector<StringRef> texts(StringRef attribute);
  /// Imports the graph that an attribute holds.
  Outputs subgraph(StringRef attribute, ArrayRef<Item> arguments);
  bool subgraphHas(StringRef attribute, StringRef opType);
  /// Whether all that it does with an input is to append one element, which
  /// gives an output.
  bool subgraphOnlyAppends(StringRef attribute, size_t input, size_t output);
  /// The axis along which a sequence that the node gives is concatenated, if
  /// nothing else is done with it.
  std::optional<int64_t> joiningAxisOf(size_t output) const;
  /// An attribute of any numeric kind, as a constant.
  Tensor tensor(StringRef attribute);
  Type elementType(StringRef attribute);
  /// Accepts attributes that have no effect on inference.
  void ignore(ArrayRef<StringRef> attributes);

  /// Whether the next condition that a rank depends on holds, if that is given.
  std::optional<bool> answer();
  /// Asks to be imported once for each answer to `condition`, which is 0 or 1.
  /// False if it must do without.
  bool ask(const SymInt &condition);

  /// Refuses an attribute that the entry never asked for: it may change the
  /// operator's meaning.
  void checkAllAttributesRead();

private:
  const onnx::Attribute *find(StringRef name, onnx::Attribute::Kind kind);

  Scope &scope;
  const onnx::Node &proto;
  SmallVector<Item> operands;
  Inquiry &inquiry;
  size_t answersUsed = 0;
  llvm::StringSet<> read;
};

using OperatorTable = llvm::StringMap<std::function<Outputs(Node &)>>;

/// Makes the named entries keep their constants and intermediate values in f32,
/// if their first input is a 16-bit float. Only their results have its type.
void computeInFloat32(OperatorTable &table, ArrayRef<StringRef> names);

void addAttentionOperators(OperatorTable &table);
void addControlOperators(OperatorTable &table);
void addConvOperators(OperatorTable &table);
void addEinsumOperator(OperatorTable &table);
void addElementwiseOperators(OperatorTable &table);
void addIndexingOperators(OperatorTable &table);
void addLossOperators(OperatorTable &table);
void addMatrixOperators(OperatorTable &table);
void addNormOperators(OperatorTable &table);
void addPoolOperators(OperatorTable &table);
void addQuantizationOperators(OperatorTable &table);
void addRecurrentOperators(OperatorTable &table);
void addReductionOperators(OperatorTable &table);
void addResizeOperators(OperatorTable &table);
void addSamplingOperators(OperatorTable &table);
void addScatterOperators(OperatorTable &table);
void addSelectionOperators(OperatorTable &table);
void addSequenceOperators(OperatorTable &table);
void addShapeOperators(OperatorTable &table);
void addSignalOperators(OperatorTable &table);

//===- What several families share ----------------------------------------===//

/// log(1 + exp(x)), in a form that does not overflow.
Tensor softplus(Tensor x);
Tensor elu(Tensor x, double alpha);
/// Of Keys' cubic filter with the parameter `a`.
Tensor cubicWeight(Tensor distance, double a);

/// The shape in which `extent` elements broadcast along `axis` of `x`.
inline Shape alongAxis(const SymInt &extent, Tensor x, int64_t axis) {
  return join(extent,
              Shape(std::max<int64_t>(x.rank() - 1 - x.axis(axis), 0), 1));
}
/// The positions in `shape` of the coordinates along the last axis of
/// `indices`, whose first `batch` axes give the leading ones. One that is out
/// of range puts its position out of range.
Tensor flatPositions(Tensor indices, ArrayRef<SymInt> shape, int64_t batch);
/// Surrounds `x` with a scalar that need not be constant.
Tensor padWith(Tensor x, ArrayRef<SymInt> before, ArrayRef<SymInt> after,
               Tensor value);

/// ONNX puts channels first and the dialect puts them last, so each window is
/// wrapped in these. The channels-last pass cancels those between them.
inline Tensor channelsLast(Tensor x) { return moveAxis(x, 1, -1); }
inline Tensor channelsFirst(Tensor x) { return moveAxis(x, -1, 1); }
/// The window of a node whose input `x` is channels-last.
std::optional<Window> readWindow(Node &n, Tensor x, ArrayRef<int64_t> taps);
/// Pads `window` as `auto_pad` says, given the extent that it covers on each
/// axis.
void padAutomatically(Node &n, Tensor x, ArrayRef<SymInt> spans,
                      Window &window);
/// A conv whose filter, [outputs, inputs, taps...], has symbolic extents. `x`
/// is channels-last and padded, and `window` gives just strides and dilations.
Tensor unfoldedConv(Tensor x, Tensor filter, int64_t groups,
                    const Window &window);
/// Likewise a transposed conv, before any of its result is cropped.
Tensor unfoldedConvTranspose(Tensor x, Tensor filter, int64_t groups,
                             const Window &window);
/// The extent that `filter` covers on each axis.
Shape spansOf(Tensor filter, const Window &window);
/// A Conv with the node's attributes, padded with `padding` if that is given.
Tensor convolve(Node &n, Tensor x, Tensor w, Tensor padding = {});

/// The elements of `sequence` along a new first axis. Null if it is known to
/// have none, and so has no type.
Tensor rowsOf(const Item &sequence);
/// `position` counted from the front of `extent`, if it is negative.
SymInt fromFront(const SymInt &position, const SymInt &extent);

/// Whether all elements are known to be.
bool isZero(Tensor x);
/// Applies `select`, which only picks elements by their order, to input 0, or
/// else to the integers that it stands for.
Tensor selectFromInput(Node &n, function_ref<Tensor(Tensor)> select);
/// Whether `x` has one scale and zero point along `axes`, so that a contraction
/// over them can be of the integers.
bool isEvenAlong(const std::optional<Quantized> &x, ArrayRef<int64_t> axes);
/// Whether int32 holds any sum of `depth` products of bytes less zero points.
bool fitsInt32(const SymInt &depth);
/// Integer `sums` times the scales of their two factors.
Tensor rescale(Tensor sums, Tensor first, Tensor second, Type type);
/// The int32 sums of the products of the values less their zero points.
Tensor integerMatmul(const Quantized &lhs, const Quantized &rhs);
Tensor integerConv(Node &n, const Quantized &input, const Quantized &filter);

} // namespace kerf
