// The parts of an ONNX file that the importer needs. Names and weights point
// into the mapped file.

#pragma once

#include "ir/Literal.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/MemoryBuffer.h"

#include <list>
#include <map>

namespace kerf::onnx {

struct Tensor {
  StringRef name;
  int64_t dataType = 0;
  std::vector<int64_t> dims;
  // The elements are in one of these.
  std::optional<StringRef> raw;
  std::vector<double> reals;
  std::vector<int64_t> integers;
  bool isExternal = false;
  std::map<StringRef, StringRef> external;
  /// Of a sparse one: the elements that are not 0, and their positions.
  std::shared_ptr<Tensor> values, positions;
};

struct Graph;

struct Attribute {
  enum Kind {
    Float = 1,
    Int,
    String,
    Tensor,
    Subgraph,
    Floats,
    Ints,
    Strings,
    SparseTensor = 11
  };

  StringRef name;
  int64_t kind = 0;
  // A single number is a list of one.
  std::vector<double> reals;
  std::vector<int64_t> integers;
  std::vector<StringRef> texts;
  onnx::Tensor tensor;
  std::shared_ptr<Graph> graph;
  /// In a function: the call's attribute that this one stands for.
  StringRef reference;
};

struct Node {
  StringRef name, opType, domain, overload;
  std::vector<StringRef> inputs, outputs; // An omitted one is "".
  std::vector<Attribute> attributes;

  /// The name for messages; a node need not have its own.
  StringRef label() const {
    return name.empty() && !outputs.empty() ? outputs.front() : name;
  }
};

struct Dimension {
  int64_t size = -1; // Negative if symbolic.
  StringRef name;
};

struct ValueInfo {
  StringRef name;
  int64_t dataType = 0; // 0 if it is not a tensor.
  std::optional<std::vector<Dimension>> shape;
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Tensor> initializers;
  std::vector<ValueInfo> inputs, outputs;
};

struct Function {
  StringRef name, domain, overload;
  int64_t opset = 0;
  Graph body;
  std::vector<Attribute> defaults;
};

/// Starts the text of a model of one operator, which may stand for a path.
inline constexpr StringLiteral operatorPrefix = "op:";

/// Must outlive any IR that is imported from it.
class Model {
public:
  static Expected<Model> ofOneOperator(StringRef text);
  /// `path` names it in messages, and is where its external data is.
  static Expected<Model> parse(std::unique_ptr<llvm::MemoryBuffer> file,
                               StringRef path);

  std::string path;
  int64_t opset = 0;
  Graph graph;
  /// By domain, name and overload.
  std::map<std::array<StringRef, 3>, Function> functions;

  /// Keeps `text` for as long as the model lives.
  StringRef own(std::string text) {
    return names.emplace_back(std::move(text));
  }
  /// Null unless `node` calls one of the model's own.
  const Function *functionFor(const Node &node) const;
  /// The elements of `tensor`, or their codes. Maps its external file, if it
  /// has one.
  Expected<Literal> load(const Tensor &tensor, MLIRContext *context);
  /// The files that `load` has mapped, relative to the model's folder.
  std::vector<std::string> dataFiles() const {
    return {externalFiles.keys().begin(), externalFiles.keys().end()};
  }

private:
  Expected<Literal> loadCodes(const Tensor &tensor, MLIRContext *context);
  Expected<Literal> loadSparse(const Tensor &tensor, MLIRContext *context);
  Expected<StringRef> externalBytes(const Tensor &tensor, int64_t size);

  std::list<std::string> names;
  /// A byte for each, by their type, their number and their place in the file.
  std::map<std::tuple<int64_t, int64_t, const char *>, Literal> spreadCodes;
  std::unique_ptr<llvm::MemoryBuffer> file;
  llvm::StringMap<std::unique_ptr<llvm::MemoryBuffer>> externalFiles;
};

/// Reads a `.pb` file that holds one tensor.
Expected<Literal> readTensorFile(StringRef path, MLIRContext *context);

Expected<Type> elementType(int64_t dataType, MLIRContext *context);
/// NumPy's name for `dataType`, whether or not it is supported.
std::string dataTypeName(int64_t dataType);

// The wire format, in Protobuf.cpp. `model` is left with no graph outputs or no
// opset if the file has none.
Error decode(StringRef bytes, Model &model);
Error decode(StringRef bytes, Tensor &tensor);

} // namespace kerf::onnx
