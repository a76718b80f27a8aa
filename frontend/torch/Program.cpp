// Reads the JSON of a .pt2 file. Fields that are not known are passed over, as
// a newer minor version of the schema may add them.

#include "frontend/torch/Program.h"

#include "frontend/torch/Json.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

namespace kerf::torch {

using json::ObjectMapper;
using json::Path;
using Kind = Argument::Kind;

static constexpr int64_t schemaVersion = 8;

static bool refuse(Path path, StringLiteral wanted) {
  path.report(wanted);
  return false;
}

/// The schema writes a union as an object with one field.
static std::pair<StringRef, const json::Value &>
caseOf(const json::Value &value) {
  const json::Object *object = value.getAsObject();
  if (!object || object->size() != 1)
    return {"", value};
  return {object->begin()->first, object->begin()->second};
}

static std::string dtypeOf(int64_t code) {
  static const std::map<int64_t, std::string> names{
      {1, "uint8"},        {2, "int8"},        {3, "int16"},
      {4, "int32"},        {5, "int64"},       {6, "float16"},
      {7, "float32"},      {8, "float64"},     {9, "complex32"},
      {10, "complex64"},   {11, "complex128"}, {12, "bool"},
      {13, "bfloat16"},    {28, "uint16"},     {29, "float8_e4m3fn"},
      {30, "float8_e5m2"}, {34, "uint32"},     {35, "uint64"}};
  return names.contains(code) ? names.at(code) : formatText("type {}", code);
}

//===- The graph ----------------------------------------------------------===//

static bool fromJSON(const json::Value &value, Graph &graph, Path path);
static bool fromJSON(const json::Value &value, Argument &argument, Path path);

static bool fromJSON(const json::Value &value, Size &size, Path path) {
  auto [tag, inner] = caseOf(value);
  if (tag == "as_int")
    return fromJSON(inner, size.example.emplace(), path);
  ObjectMapper fields(inner, path);
  if (!fields || !fields.map("expr_str", size.formula) || size.formula.empty())
    return refuse(path, "expected a size");
  if (const json::Value *hint = inner.getAsObject()->get("hint"))
    size.example = caseOf(*hint).second.getAsInteger();
  return true;
}

static bool fromJSON(const json::Value &value, TensorMeta &meta, Path path) {
  constexpr int64_t strided = 7;
  ObjectMapper fields(value, path);
  int64_t dtype = 0, layout = 0;
  if (!fields || !fields.map("dtype", dtype) ||
      !fields.map("sizes", meta.sizes) ||
      !fields.map("strides", meta.strides) ||
      !fields.map("storage_offset", meta.offset) ||
      !fields.map("layout", layout))
    return false;
  meta.dtype = dtypeOf(dtype);
  meta.isSparse = layout != strided;
  return meta.isSparse || meta.strides.size() == meta.sizes.size() ||
         refuse(path, "expected a stride for each size");
}

/// JSON has no infinities, so those are strings.
static bool readReal(const json::Value &value, double &real, Path path) {
  if (std::optional<StringRef> text = value.getAsString())
    return llvm::to_float(*text, real) || refuse(path, "expected a number");
  return fromJSON(value, real, path);
}

/// `tag` is the case of the schema's union.
static bool readArgument(StringRef tag, const json::Value &value,
                         Argument &argument, Path path) {
  argument.kind = llvm::StringSwitch<Kind>(tag)
                      .Case("as_none", Kind::None)
                      .Case("as_tensor", Kind::Tensor)
                      .Case("as_name", Kind::Symbolic)
                      .Case("as_bool", Kind::Truth)
                      .Case("as_int", Kind::Integer)
                      .Case("as_float", Kind::Real)
                      .Case("as_string", Kind::Text)
                      .Case("as_graph", Kind::Subgraph)
                      .Default(Kind::Other);
  if (const json::Array *items = value.getAsArray()) {
    argument.kind = Kind::List;
    StringRef each =
        tag == "as_nested_tensors" ? "as_tensors" : tag.drop_back(!tag.empty());
    for (auto [position, item] : llvm::enumerate(*items))
      if (!readArgument(each, item, argument.items.emplace_back(),
                        path.index(position)))
        return false;
    return true;
  }
  if (tag.starts_with("as_sym_") || tag == "as_optional_tensor")
    return fromJSON(value, argument, path);
  switch (argument.kind) {
  case Kind::Tensor: {
    ObjectMapper fields(value, path);
    return fields && fields.map("name", argument.text);
  }
  case Kind::Symbolic:
  case Kind::Text:
    return fromJSON(value, argument.text, path);
  case Kind::Truth:
    argument.integer = value.getAsBoolean().value_or(false);
    return value.getAsBoolean() || refuse(path, "expected true or false");
  case Kind::Integer:
    return fromJSON(value, argument.integer, path);
  case Kind::Real:
    return readReal(value, argument.real, path);
  case Kind::Subgraph: {
    ObjectMapper fields(value, path);
    argument.subgraph = std::make_shared<Graph>();
    return fields && fields.map("graph", *argument.subgraph);
  }
  default:
    return !tag.empty() || refuse(path, "expected an argument");
  }
}

static bool fromJSON(const json::Value &value, Argument &argument, Path path) {
  auto [tag, inner] = caseOf(value);
  return readArgument(tag, inner, argument, path);
}

static bool fromJSON(const json::Value &value, NamedArgument &argument,
                     Path path) {
  ObjectMapper fields(value, path);
  return fields && fields.map("name", argument.name) &&
         fields.map("arg", argument.value);
}

static bool fromJSON(const json::Value &value, Call &call, Path path) {
  ObjectMapper fields(value, path);
  std::optional<std::string> name;
  std::vector<Argument> outputs;
  if (!fields || !fields.map("target", call.target) ||
      !fields.map("inputs", call.inputs) || !fields.map("outputs", outputs) ||
      !fields.map("name", name))
    return false;
  if (StringRef target = call.target; target.consume_front("torch.ops."))
    call.target = target.str();
  for (const Argument &output : outputs)
    llvm::append_range(call.outputs, output.kind == Kind::List
                                         ? ArrayRef(output.items)
                                         : output);
  call.name =
      name.value_or(call.outputs.empty() ? call.target : call.outputs[0].text);
  return true;
}

static bool readNumbers(const json::Object *numbers, Graph &graph, Path path) {
  for (const auto &[name, number] : numbers ? *numbers : json::Object()) {
    auto [tag, inner] = caseOf(number);
    Size size;
    if (tag == "as_expr" && !fromJSON(number, size, path))
      return false;
    graph.numbers[name.str()] = tag == "as_expr" ? size.formula
                                : tag == "as_float"
                                    ? formatText("float({})", inner)
                                    : formatText("{}", inner);
  }
  return true;
}

static bool fromJSON(const json::Value &value, Graph &graph, Path path) {
  ObjectMapper fields(value, path);
  std::map<std::string, TensorMeta> tensors;
  if (!fields || !fields.map("inputs", graph.inputs) ||
      !fields.map("outputs", graph.outputs) ||
      !fields.map("nodes", graph.calls) ||
      !fields.map("tensor_values", tensors))
    return false;
  graph.tensors.merge(tensors);
  for (StringRef kind :
       {"sym_int_values", "sym_bool_values", "sym_float_values"})
    if (!readNumbers(value.getAsObject()->getObject(kind), graph,
                     path.field(kind)))
      return false;
  return true;
}

//===- What surrounds it --------------------------------------------------===//

/// What one of the graph's inputs or outputs is to the module.
struct Role {
  std::string kind;
  /// The weight or the input that it is, or that it changes.
  std::string subject;
};

static bool fromJSON(const json::Value &value, Role &role, Path path) {
  auto [tag, inner] = caseOf(value);
  if (tag.empty() || !inner.getAsObject())
    return refuse(path, "expected the role of an input or an output");
  role.kind = tag;
  for (StringRef field : {"parameter_name", "buffer_name",
                          "tensor_constant_name", "user_input_name"})
    role.subject += inner.getAsObject()->getString(field).value_or("");
  return true;
}

static bool fromJSON(const json::Value &value, Range &range, Path path) {
  ObjectMapper fields(value, path);
  return fields && fields.map("min_val", range.min) &&
         fields.map("max_val", range.max);
}

static bool fromJSON(const json::Value &value, Extras &extras, Path path) {
  ObjectMapper fields(value, path);
  return fields &&
         fields.mapOptional("dimension_names", extras.dimensionNames) &&
         fields.mapOptional("former_names", extras.formerNames) &&
         fields.mapOptional("chosen_ranges", extras.chosenRanges) &&
         fields.mapOptional("decomposed", extras.isDecomposed) &&
         fields.mapOptional("overwrites", extras.overwrites) &&
         fields.map("winograd_points", extras.winogradPoints);
}

/// Where a weight is in the archive.
struct Payload {
  std::string file;
  bool isPickled = false;
  std::optional<TensorMeta> meta;
};

static bool fromJSON(const json::Value &value, Payload &payload, Path path) {
  ObjectMapper fields(value, path);
  return fields && fields.map("path_name", payload.file) &&
         fields.map("use_pickle", payload.isPickled) &&
         fields.map("tensor_meta", payload.meta);
}

namespace {

/// One of the archive's JSON files.
class Document {
public:
  static Expected<Document> open(const Files &files, const std::string &name) {
    if (!files.contains(name))
      return makeError("the archive has no '{}'", name);
    Document document{name};
    KERF_CHECK(within(name, parseJson(files.at(name)).moveInto(document.root)));
    return document;
  }

  /// `route` has keys and positions, with dots between them. Null is no value.
  const json::Value *find(StringRef route) const {
    const json::Value *value = &root;
    for (StringRef step : llvm::split(route, '.')) {
      const json::Array *list = value->getAsArray();
      size_t position = 0;
      value =
          value->getAsObject() ? value->getAsObject()->get(step)
          : list && llvm::to_integer(step, position) && position < list->size()
              ? &(*list)[position]
              : nullptr;
      if (!value || value->getAsNull())
        return nullptr;
    }
    return value;
  }

  template <typename T> Error read(StringRef route, T &result) const {
    if (!find(route))
      return makeError("{}: '{}' is missing", name, route);
    Path::Root path(route);
    return fromJSON(*find(route), result, path) ? Error::success()
                                                : within(name, path.getError());
  }
  template <typename T> Error readIfThere(StringRef route, T &result) const {
    return find(route) ? read(route, result) : Error::success();
  }

  std::string name;
  json::Value root = nullptr;
};

/// The name of the archive's one program, or what else the archive is.
Expected<std::string> programNameIn(const Files &files) {
  constexpr StringLiteral advice =
      "export the module with torch.export.export, and save that "
      "with torch.export.save";
  SmallVector<StringRef> names;
  for (StringRef path : files.keys())
    if (path.consume_front("models/") && path.consume_back(".json"))
      names.push_back(path);
  if (files.contains("data.pkl"))
    return makeError("this is a PyTorch checkpoint or a TorchScript file, "
                     "which holds pickles; {}",
                     StringRef(advice));
  if (files.contains("serialized_exported_program.json") ||
      files.contains("data/weights/model.pt"))
    return makeError("this program has its weights in a pickle, which Kerf "
                     "never reads; save it "
                     "again with PyTorch 2.9 or later");
  if (names.empty())
    return makeError("this zip archive holds no exported program; {}",
                     StringRef(advice));
  llvm::sort(names);
  if (names.size() > 1 && !llvm::is_contained(names, "model"))
    return makeError("the archive has several programs ({}), but must have one",
                     joinText(names));
  if (files.contains("byteorder") && files.at("byteorder") != "little")
    return makeError("the archive was written on a big-endian machine");
  return names.size() == 1 ? names[0].str() : "model";
}

Expected<llvm::StringMap<Weight>> readWeights(const Files &files,
                                              StringRef program) {
  llvm::StringMap<Weight> weights;
  for (StringRef kind : {"weights", "constants"}) {
    std::map<std::string, Payload> payloads;
    KERF_TRY(Document list,
             Document::open(files, formatText("data/{0}/{1}_{0}_config.json",
                                              kind, program)));
    KERF_CHECK(list.read("config", payloads));
    for (const auto &[name, payload] : payloads) {
      std::string path = formatText("data/{}/{}", kind, payload.file);
      if (payload.isPickled || !payload.meta)
        return makeError("'{}' is stored as a pickle, which Kerf never reads; "
                         "it must be a plain tensor",
                         name);
      if (!files.contains(path))
        return makeError("the archive has no '{}', which holds '{}'", path,
                         name);
      weights[name] = {name, *payload.meta, files.at(path)};
    }
  }
  return weights;
}

/// Sorts the graph's inputs and outputs by what they are to the module.
Error assignRoles(const Document &document,
                  const llvm::StringMap<Weight> &stored, Program &program) {
  std::vector<Role> inputs, outputs;
  KERF_CHECK(document.read("graph_module.signature.input_specs", inputs));
  KERF_CHECK(document.read("graph_module.signature.output_specs", outputs));
  if (inputs.size() != program.graph.inputs.size() ||
      outputs.size() != program.graph.outputs.size())
    return makeError("the program's signature does not fit its graph");
  for (auto [role, input] : llvm::zip(inputs, program.graph.inputs)) {
    if (role.kind == "user_input" || role.kind == "constant_input")
      program.inputs.push_back(input);
    else if (stored.contains(role.subject))
      program.weights[input.text] = stored.at(role.subject);
    else if (!role.subject.empty())
      return makeError("the archive has no data for '{}'", role.subject);
  }
  for (auto [role, output] : llvm::zip(outputs, program.graph.outputs)) {
    if (role.kind == "user_output" || role.kind == "loss_output")
      program.outputs.push_back(output);
    else if (role.kind == "user_input_mutation")
      program.changedInputs.push_back(role.subject);
    else if (StringRef(role.kind).ends_with("_mutation"))
      program.changedWeights[role.subject] = output;
    else if (role.kind != "token")
      return makeError("an output is a {}, which is not supported", role.kind);
  }
  return Error::success();
}

} // namespace

Expected<Program> readProgram(const Files &files) {
  KERF_TRY(std::string name, programNameIn(files));
  KERF_TRY(Document document,
           Document::open(files, "models/" + name + ".json"));
  int64_t version = 0;
  KERF_CHECK(document.read("schema_version.major", version));
  if (version != schemaVersion)
    return makeError(
        "the program has version {} of PyTorch's schema, which is {} than the "
        "version {} that Kerf reads",
        version, StringRef(version > schemaVersion ? "newer" : "older"),
        schemaVersion);
  Program program;
  std::string call = "graph_module.module_call_graph.0.signature.";
  KERF_CHECK(document.read("graph_module.graph", program.graph));
  KERF_CHECK(document.read("range_constraints", program.ranges));
  KERF_CHECK(document.readIfThere("guards_code", program.guards));
  KERF_CHECK(document.readIfThere(call + "in_spec", program.inputTree));
  KERF_CHECK(document.readIfThere(call + "out_spec", program.outputTree));
  KERF_CHECK(
      document.readIfThere(call + "forward_arg_names", program.parameterNames));
  KERF_CHECK(document.readIfThere("kerf", program.extras));
  KERF_TRY(auto weights, readWeights(files, name));
  KERF_CHECK(assignRoles(document, weights, program));
  return program;
}

const TensorMeta *Graph::metaOf(StringRef name) const {
  auto found = tensors.find(std::string_view(name));
  return found == tensors.end() ? nullptr : &found->second;
}

void forEachValue(const Argument &argument,
                  function_ref<void(const Argument &)> visit) {
  if (argument.isValue())
    visit(argument);
  for (const Argument &item : argument.items)
    forEachValue(item, visit);
}

} // namespace kerf::torch
