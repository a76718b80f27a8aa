// What an importer entry sees: one node, with checked access to its inputs and
// attributes. Each file of operators adds its entries to the table. An entry
// says what its node means in terms of the builder and of frontend/formulas.

#pragma once

#include "frontend/onnx/Onnx.h"
#include "ir/build/Quantized.h"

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
  static Item ofCodes(Tensor codes, int32_t dtype) {
    Item item(codes);
    item.coding = isCodedType(dtype) ? dtype : 0;
    return item;
  }
  bool isSequence() const { return sequence || rows; }
  bool exists() const { return tensor || isSequence(); }

  Tensor tensor;
  /// If not 0, the type whose codes `tensor` has; see formulas/Coded.h.
  int32_t coding = 0;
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
  int32_t codingOf(size_t input) const {
    return input < operands.size() ? operands[input].coding : 0;
  }
  /// For an entry that has another do most of its work.
  void replaceInput(size_t input, Tensor with);
  /// Makes f32 of all inputs that are 16-bit floats.
  void widenInputs();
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
  /// What that text stands for.
  template <typename Meaning>
  Meaning choice(StringRef attribute,
                 std::initializer_list<std::pair<StringRef, Meaning>> known) {
    StringRef given =
        choice(attribute, llvm::to_vector(llvm::make_first_range(known)));
    for (const auto &[name, meaning] : known)
      if (name == given)
        return meaning;
    return known.begin()->second;
  }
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
  Item tensor(StringRef attribute);
  Type elementType(StringRef attribute);
  /// Accepts attributes that have no effect on inference.
  void ignore(ArrayRef<StringRef> attributes);

  /// Whether the next condition that a rank depends on holds, if that is given.
  std::optional<bool> answer();
  /// Asks to be imported once for each answer to `condition`, which is 0 or 1.
  /// False if it must do without.
  bool ask(const SymInt &condition);

  /// `x`, whose `axis` must turn out to have `extent`. If that is a number, and
  /// the axis is a dimension, the model is imported again with it fixed.
  Tensor withFixedExtent(Tensor x, int64_t axis, const SymInt &extent);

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
void addElementwiseOperators(OperatorTable &table);
void addIndexingOperators(OperatorTable &table);
void addLossOperators(OperatorTable &table);
void addMatrixOperators(OperatorTable &table);
void addNormOperators(OperatorTable &table);
void addPoolOperators(OperatorTable &table);
void addQuantizationOperators(OperatorTable &table);
void addRandomOperators(OperatorTable &table);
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

/// The window of a node whose input `x` has channels first. Null after an
/// error.
std::optional<Window> readWindow(Node &n, Tensor x, ArrayRef<int64_t> taps);
/// The same for a conv with the filter `w`.
std::optional<Window> readFilterWindow(Node &n, Tensor x, Tensor w);

/// The node's `scale`, or else that of its heads' size.
Tensor scaleOf(Node &n, Tensor query);
/// The input `values`, with the inputs that are its scale and its optional zero
/// point. Each of those is one number, or a vector along `axis`, or broadcasts.
Quantized readBytes(Node &n, size_t values, std::optional<size_t> scale,
                    size_t zero, int64_t axis = -1);
/// Input 0 as reals. Its scale is input `parameters`, and then comes its zero
/// point.
Tensor importDequantized(Node &n, size_t parameters, int64_t axis,
                         int64_t blockSize, Type elementType);
/// An LSTM, which multiplies by `rounded` of its input and its state.
Outputs importLstm(Node &n, Tensor (*rounded)(Tensor));

/// The elements of `sequence` along a new first axis. Null if it is known to
/// have none, and so has no type.
Tensor rowsOf(const Item &sequence);

} // namespace kerf
