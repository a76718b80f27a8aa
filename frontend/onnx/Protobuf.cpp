// Decodes ONNX's messages. The field numbers are those of onnx.proto.

#include "frontend/onnx/Limits.h"

#include "llvm/Support/SaveAndRestore.h"

#include <protozero/pbf_reader.hpp>

namespace kerf::onnx {
namespace {

using protozero::pbf_wire_type;

/// The field that a message's reader is at. Protozero reports damage by
/// throwing, so a wrong wire type is reported likewise; `decode` catches both.
class Field {
public:
  explicit Field(protozero::pbf_reader &reader) : reader(reader) {}

  StringRef bytes() {
    protozero::data_view view =
        expect(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  int64_t integer() { return expect(pbf_wire_type::varint).get_int64(); }
  void skip() { reader.skip(); }

  // A repeated number comes packed or one at a time.
  void appendIntegers(std::vector<int64_t> &list) {
    if (isPacked())
      llvm::copy(reader.get_packed_int64(), std::back_inserter(list));
    else
      list.push_back(integer());
  }
  void appendFloats(std::vector<double> &list) {
    if (isPacked())
      llvm::copy(reader.get_packed_float(), std::back_inserter(list));
    else
      list.push_back(expect(pbf_wire_type::fixed32).get_float());
  }
  void appendDoubles(std::vector<double> &list) {
    if (isPacked())
      llvm::copy(reader.get_packed_double(), std::back_inserter(list));
    else
      list.push_back(expect(pbf_wire_type::fixed64).get_double());
  }

private:
  bool isPacked() {
    return reader.has_wire_type(pbf_wire_type::length_delimited);
  }
  protozero::pbf_reader &expect(pbf_wire_type type) {
    if (!reader.has_wire_type(type))
      throw protozero::unknown_pbf_wire_type_exception();
    return reader;
  }

  protozero::pbf_reader &reader;
};

struct TooMany {};
thread_local int64_t messagesLeft = 0;

void forEachField(StringRef message, function_ref<void(unsigned, Field)> read) {
  if (--messagesLeft < 0)
    throw TooMany();
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.next())
    read(reader.tag(), Field(reader));
}

/// Calls `read` with each nested message in field `number`.
void forEachMessage(StringRef message, unsigned number,
                    function_ref<void(StringRef)> read) {
  forEachField(message, [&](unsigned found, Field field) {
    found == number ? read(field.bytes()) : field.skip();
  });
}

// clang-format off
void read(StringRef message, std::map<StringRef, StringRef> &entries) {
  StringRef key, value;
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: key = field.bytes(); break;
    case 2: value = field.bytes(); break;
    default: field.skip();
    }
  });
  entries[key] = value;
}

void read(StringRef message, Tensor &tensor) {
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: field.appendIntegers(tensor.dims); break;
    case 2: tensor.dataType = field.integer(); break;
    case 4: field.appendFloats(tensor.reals); break;
    case 5: case 7: case 11: field.appendIntegers(tensor.integers); break;
    case 8: tensor.name = field.bytes(); break;
    case 9: tensor.raw = field.bytes(); break;
    case 10: field.appendDoubles(tensor.reals); break;
    case 13: read(field.bytes(), tensor.external); break;
    case 14: tensor.isExternal = field.integer() == 1; break;
    default: field.skip();
    }
  });
}

void readSparse(StringRef message, Tensor &tensor) {
  tensor.values = std::make_shared<Tensor>();
  tensor.positions = std::make_shared<Tensor>();
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: read(field.bytes(), *tensor.values); break;
    case 2: read(field.bytes(), *tensor.positions); break;
    case 3: field.appendIntegers(tensor.dims); break;
    default: field.skip();
    }
  });
  tensor.name = tensor.values->name;
  tensor.dataType = tensor.values->dataType;
}

void read(StringRef message, Graph &graph);

/// Subgraphs nest, and the stack must not run out on them.
struct TooDeep {};

void readSubgraph(StringRef message, Attribute &attribute) {
  thread_local int depth = 0;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  if (depth > limits::maxNesting)
    throw TooDeep();
  read(message, *(attribute.graph = std::make_shared<Graph>()));
}

void read(StringRef message, Attribute &attribute) {
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: attribute.name = field.bytes(); break;
    case 2: case 7: field.appendFloats(attribute.reals); break;
    case 3: case 8: field.appendIntegers(attribute.integers); break;
    case 4: case 9: attribute.texts.push_back(field.bytes()); break;
    case 5: read(field.bytes(), attribute.tensor); break;
    case 6: readSubgraph(field.bytes(), attribute); break;
    case 20: attribute.kind = field.integer(); break;
    case 21: attribute.reference = field.bytes(); break;
    case 22: readSparse(field.bytes(), attribute.tensor); break;
    default: field.skip();
    }
  });
}

void read(StringRef message, Node &node) {
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: node.inputs.push_back(field.bytes()); break;
    case 2: node.outputs.push_back(field.bytes()); break;
    case 3: node.name = field.bytes(); break;
    case 4: node.opType = field.bytes(); break;
    case 5: read(field.bytes(), node.attributes.emplace_back()); break;
    case 7: node.domain = field.bytes(); break;
    case 8: node.overload = field.bytes(); break;
    default: field.skip();
    }
  });
}

void read(StringRef message, Dimension &dimension) {
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: dimension.size = field.integer(); break;
    case 2: dimension.name = field.bytes(); break;
    default: field.skip();
    }
  });
}

void readTensorType(StringRef message, ValueInfo &value) {
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: value.dataType = field.integer(); break;
    case 2:
      forEachMessage(field.bytes(), 1, [&, &shape = value.shape.emplace()](
          StringRef dimension) { read(dimension, shape.emplace_back()); });
      break;
    default: field.skip();
    }
  });
}

void read(StringRef message, ValueInfo &value) {
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: value.name = field.bytes(); break;
    case 2:
      forEachMessage(field.bytes(), 1,
                     [&](StringRef type) { readTensorType(type, value); });
      break;
    default: field.skip();
    }
  });
}

void read(StringRef message, Graph &graph) {
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: read(field.bytes(), graph.nodes.emplace_back()); break;
    case 5: read(field.bytes(), graph.initializers.emplace_back()); break;
    case 11: read(field.bytes(), graph.inputs.emplace_back()); break;
    case 12: read(field.bytes(), graph.outputs.emplace_back()); break;
    case 15: readSparse(field.bytes(), graph.initializers.emplace_back()); break;
    default: field.skip();
    }
  });
}

void readOpset(StringRef message, int64_t &opset) {
  StringRef domain;
  int64_t version = 0;
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: domain = field.bytes(); break;
    case 2: version = field.integer(); break;
    default: field.skip();
    }
  });
  if (domain.empty() || domain == "ai.onnx")
    opset = version;
}

void readFunction(StringRef message, Model &model) {
  Function function;
  Graph &body = function.body;
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 1: function.name = field.bytes(); break;
    case 4: body.inputs.push_back({field.bytes()}); break;
    case 5: body.outputs.push_back({field.bytes()}); break;
    case 7: read(field.bytes(), body.nodes.emplace_back()); break;
    case 9: readOpset(field.bytes(), function.opset); break;
    case 10: function.domain = field.bytes(); break;
    case 11: read(field.bytes(), function.defaults.emplace_back()); break;
    case 13: function.overload = field.bytes(); break;
    default: field.skip();
    }
  });
  std::array key{function.domain, function.name, function.overload};
  model.functions.emplace(key, std::move(function));
}

void read(StringRef message, Model &model) {
  forEachField(message, [&](unsigned number, Field field) {
    switch (number) {
    case 7: read(field.bytes(), model.graph); break;
    case 8: readOpset(field.bytes(), model.opset); break;
    case 25: readFunction(field.bytes(), model); break;
    default: field.skip();
    }
  });
}
// clang-format on

template <typename Message> Error guardedRead(StringRef bytes, Message &into) {
  messagesLeft = limits::maxMessages;
  try {
    read(bytes, into);
    return Error::success();
  } catch (const protozero::end_of_buffer_exception &) {
    return makeError("the file is cut off, or is not in ONNX's format: a field "
                     "runs past the end of its {} bytes",
                     bytes.size());
  } catch (const TooDeep &) {
    return limits::tooDeep();
  } catch (const TooMany &) {
    return makeError("the file has more than {} nodes, attributes and tensors",
                     limits::maxMessages);
  } catch (const protozero::exception &) {
    return makeError("the file is damaged, or is not in ONNX's format");
  }
}

} // namespace

Error decode(StringRef bytes, Model &model) {
  return guardedRead(bytes, model);
}

Error decode(StringRef bytes, Tensor &tensor) {
  return guardedRead(bytes, tensor);
}

} // namespace kerf::onnx
