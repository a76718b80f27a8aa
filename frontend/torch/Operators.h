// What an entry for an ATen operator sees: one node, with checked access to its
// arguments. Each file of operators adds its entries to the tables.
//
// PyTorch has worked out the type of each result, so no entry does. Operands
// come converted to it, and what an entry gives is held against it: it may have
// another element type, and more or fewer axes of extent 1.

#pragma once

#include "frontend/formulas/Axes.h"
#include "frontend/torch/Memory.h"
#include "frontend/torch/Number.h"

#include "llvm/ADT/SmallBitVector.h"

namespace kerf::torch {

class Scope;

/// An argument or a result. A complex tensor has its two parts along a last
/// axis.
struct Item {
  Item(Tensor tensor = {}) : tensor(tensor) {}
  Item(Number number) : number(std::move(number)) {}

  bool isNone() const {
    return !tensor && !number && !text && !list && !subgraph && !isOpaque;
  }
  bool isComplex() const { return meta && meta->isComplex(); }

  Tensor tensor;
  /// Of a tensor that is in memory already, and not a new result.
  Alias *alias = nullptr;
  const TensorMeta *meta = nullptr;
  std::optional<Number> number;
  std::optional<StringRef> text;
  std::optional<std::vector<Item>> list;
  const Graph *subgraph = nullptr;
  bool isOpaque = false;
};

/// A node's leading results. A program that uses a later one is refused.
struct Outputs : std::vector<Item> {
  using vector::vector;
  Outputs(Tensor only) : vector{only} {}
  Outputs(Item only) : vector{only} {}
  Outputs(const Tensors &all) : vector(all.begin(), all.end()) {}
};

/// An argument's name. Or its position, where overloads call it differently.
struct Key {
  Key(const char *name) : name(name) {}
  Key(int position) : position(position) {}
  StringRef name;
  int position = -1;
};

/// As with the builder, a bad request records an error and gives a placeholder.
/// An argument with no default here must be given.
class Node {
public:
  Node(Scope &scope, const Call &call, std::vector<Item> arguments);

  GraphBuilder &graph;
  Scope &scope;

  // The results, as the program declares them.

  size_t resultCount() const { return call.outputs.size(); }
  bool isUsed(size_t result) const;
  /// Null if the result is no tensor.
  const TensorMeta *meta(size_t result = 0) const;
  Type type(size_t result = 0);
  /// The first result's, but f32 in place of a 16-bit float.
  Type computeType();
  Shape shape(size_t result = 0);

  // The arguments.

  bool has(Key key) { return !item(key).isNone(); }
  const Item &item(Key key);
  /// All of them.
  ArrayRef<Item> items();
  /// A tensor or a number, as `computeType`.
  Tensor operator[](Key key) { return as(key, computeType()); }
  /// The same, but null or `otherwise` if it is None.
  Tensor operand(Key key, std::optional<double> otherwise = {});
  /// A factor of a product, which stays in 16 bits if the result has them.
  Tensor factor(Key key) { return as(key, type()); }
  Tensor as(Key key, Type type);
  /// With the type that it has.
  Tensor tensor(Key key);
  Tensor optional(Key key) { return has(key) ? tensor(key) : Tensor(); }
  /// Each is null where the list has None.
  Tensors tensors(Key key, bool allowsNone = false);
  /// Two arguments as the type that PyTorch promotes them to.
  std::pair<Tensor, Tensor> promoted(Key first, Key second);

  SymInt size(Key key, std::optional<SymInt> otherwise = {});
  /// A list, of which one number is the shortest.
  Shape sizes(Key key);
  // These must be constant.
  int64_t integer(Key key, std::optional<int64_t> otherwise = {});
  bool flag(Key key, bool otherwise = false) { return integer(key, otherwise); }
  double real(Key key, std::optional<double> otherwise = {});
  Axes integers(Key key, ArrayRef<int64_t> otherwise = {});
  /// One for each of `count` axes, of which a single one may stand for all.
  Axes perAxis(Key key, size_t count, ArrayRef<int64_t> otherwise = {});
  /// Text that must be one of `known`, of which the first is the default.
  StringRef choice(Key key, ArrayRef<StringRef> known);

  /// Accepts arguments that have no effect on inference.
  void ignore(std::initializer_list<Key> keys);
  /// Accepts all, where the declared result says all that they do.
  void ignoreOthers() { isRead.set(); }
  /// Refuses an argument that the entry never asked for: it may change the
  /// operator's meaning.
  void checkAllArgumentsRead();

  /// Makes the run fail unless all of the bool tensor `holds` is true.
  void check(Tensor holds, StringRef purpose);
  /// A result that shares memory with `source`. `view` leaves out the parts of
  /// a complex number.
  Item viewOf(const Item &source, View view);
  Item viewOfFirst(View view) { return viewOf(item(0), std::move(view)); }

private:
  const Number *number(const Item &item, Key key);
  std::string nameOf(Key key) const;

  const Call &call;
  std::vector<Item> arguments;
  llvm::SmallBitVector isRead;
};

/// By "aten.add" for all overloads, or by "aten.max.dim" for one. An in-place
/// operator is found under the name that lacks its underscore.
class OperatorTable {
public:
  using Entry = std::function<Outputs(Node &)>;

  /// `names` has spaces between them, and "aten." is understood before one with
  /// no "::".
  void add(StringRef names, const Entry &entry);
  const Entry *find(StringRef name) const;
  auto names() const { return entries.keys(); }

private:
  llvm::StringMap<Entry> entries;
};

struct OperatorTables {
  /// Those whose results are new tensors.
  OperatorTable fresh;
  /// Those whose results may share memory with an argument.
  OperatorTable views;
  /// What a fresh one means if it takes or gives a complex tensor.
  OperatorTable complex;
};

void addActivationOperators(OperatorTables &tables);
void addArithmeticOperators(OperatorTables &tables);
void addAttentionOperators(OperatorTables &tables);
void addComplexOperators(OperatorTables &tables);
void addControlOperators(OperatorTables &tables);
void addConvOperators(OperatorTables &tables);
void addCountingOperators(OperatorTables &tables);
void addCreationOperators(OperatorTables &tables);
void addIndexingOperators(OperatorTables &tables);
void addLossOperators(OperatorTables &tables);
void addMatrixOperators(OperatorTables &tables);
void addNormOperators(OperatorTables &tables);
void addPoolOperators(OperatorTables &tables);
void addQuantizationOperators(OperatorTables &tables);
void addRecurrentOperators(OperatorTables &tables);
void addReductionOperators(OperatorTables &tables);
void addSamplingOperators(OperatorTables &tables);
void addScatterOperators(OperatorTables &tables);
void addShapeOperators(OperatorTables &tables);
void addSortingOperators(OperatorTables &tables);
void addViewOperators(OperatorTables &tables);

//===- What several families share ----------------------------------------===//

/// PyTorch lets a scalar pass for a tensor of one axis.
inline Tensor withAnAxis(Tensor x) {
  return x.rank() == 0 ? reshape(x, SymInt(1)) : x;
}

/// Adds axes in front until `x` has `rank`, as for an image with no batch.
inline Tensor withRank(Tensor x, int64_t rank) {
  if (x.rank() > rank)
    return x.graph().fail("{} has more than {} axes", toString(x.type()), rank);
  return reshape(x, join(Shape(rank - x.rank(), 1), x.shape()));
}

/// For a node that is random in training, such as a dropout.
inline Tensor refuseTraining(Node &n) {
  return n.graph.fail("it draws random numbers; for inference, call the "
                      "module's eval() first");
}

/// The window of a node that has `taps` along each axis. The names of its
/// arguments are the same for all such operators.
Window readWindow(Node &n, ArrayRef<int64_t> taps,
                  ArrayRef<int64_t> defaultStrides);

} // namespace kerf::torch
