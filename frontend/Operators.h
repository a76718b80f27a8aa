// What an importer entry sees: one node, with checked access to its inputs and
// attributes. Each file of operators adds its entries to the table.

#pragma once

#include "frontend/Onnx.h"
#include "ir/Builder.h"

#include "llvm/ADT/StringSet.h"

namespace kerf {

/// As with the builder, a bad request records an error and gives a placeholder.
class Node {
public:
  Node(onnx::Model &model, const onnx::Node &proto, GraphBuilder &graph,
       SmallVector<Tensor> inputs)
      : graph(graph), opset(model.opset), model(model), proto(proto),
        operands(std::move(inputs)) {}

  GraphBuilder &graph;
  const int64_t opset;

  Tensor operator[](size_t input);
  /// Null if the input is omitted.
  Tensor optional(size_t input);
  /// All inputs; there is at least one.
  SmallVector<Tensor> inputs();
  size_t outputCount() const { return proto.outputs.size(); }

  /// An input that must follow from constants and shapes alone.
  Shape sizes(size_t input);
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
  Axes integers(StringRef attribute, ArrayRef<int64_t> otherwise);
  /// An attribute of any numeric kind, as a constant.
  Tensor tensor(StringRef attribute);
  Type elementType(StringRef attribute);
  /// Accepts attributes that have no effect on inference.
  void ignore(ArrayRef<StringRef> attributes);

  /// Refuses an attribute that the entry never asked for: it may change the
  /// operator's meaning.
  void checkAllAttributesRead();

private:
  const onnx::Attribute *find(StringRef name, onnx::Attribute::Kind kind);

  onnx::Model &model;
  const onnx::Node &proto;
  SmallVector<Tensor> operands;
  llvm::StringSet<> read;
};

/// A node's leading outputs. A model that uses a later one is refused.
struct Outputs : SmallVector<Tensor, 1> {
  using SmallVector::SmallVector;
  Outputs(Tensor only) : SmallVector{only} {}
};

using OperatorTable = llvm::StringMap<std::function<Outputs(Node &)>>;

void addElementwiseOperators(OperatorTable &table);
void addIndexingOperators(OperatorTable &table);
void addLinearOperators(OperatorTable &table);
void addNormOperators(OperatorTable &table);
void addReductionOperators(OperatorTable &table);
void addShapeOperators(OperatorTable &table);

} // namespace kerf
