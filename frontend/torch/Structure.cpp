#include "frontend/torch/Structure.h"

#include "frontend/torch/Json.h"

#include "llvm/ADT/StringSet.h"

namespace kerf::torch {
namespace {

using Kind = Argument::Kind;

/// From a container to one of its children.
struct Step {
  std::string name;
  bool isKey;
};
using Route = std::vector<Step>;

/// A dict's context is JSON of its keys. Other containers have none.
std::vector<std::string> keysOf(const json::Object &container) {
  std::optional<json::Value> context = llvm::expectedToOptional(
      parseJson(container.getString("context").value_or("")));
  std::vector<std::string> keys;
  if (context && context->getAsArray())
    for (const json::Value &key : *context->getAsArray())
      if (key.getAsString() || key.getAsInteger())
        keys.push_back(key.getAsString() ? key.getAsString()->str()
                                         : formatText("{}", key));
  return keys;
}

void collectRoutes(const json::Value &tree, Route &route,
                   std::vector<Route> &leaves) {
  const json::Object *container = tree.getAsObject();
  if (!container || !container->getString("type") ||
      !container->getArray("children_spec"))
    return leaves.push_back(route);
  const json::Array &children = *container->getArray("children_spec");
  std::vector<std::string> keys = keysOf(*container);
  bool hasKeys = keys.size() == children.size();
  for (auto [position, child] : llvm::enumerate(children)) {
    route.push_back(
        {hasKeys ? keys[position] : std::to_string(position), hasKeys});
    collectRoutes(child, route, leaves);
    route.pop_back();
  }
}

/// Each is empty, unless `tree` is readable and has `count` leaves.
std::vector<Route> routesIn(StringRef tree, size_t count) {
  std::optional<json::Value> versioned =
      llvm::expectedToOptional(parseJson(tree));
  std::vector<Route> leaves;
  if (Route route; versioned && versioned->getAsArray() &&
                   versioned->getAsArray()->size() == 2)
    collectRoutes(versioned->getAsArray()->back(), route, leaves);
  return leaves.size() == count ? leaves : std::vector<Route>(count);
}

std::string joined(ArrayRef<Step> steps) {
  return joinText(llvm::map_range(steps, std::mem_fn(&Step::name)), ".");
}

json::Object describeLeaf(const Argument &leaf, StringRef name) {
  switch (leaf.kind) {
  case Kind::Tensor:
    return json::Object{{"tensor", name.str()}};
  case Kind::Symbolic:
    return json::Object{{"number", name.str()}};
  case Kind::Truth:
    return json::Object{{"constant", leaf.integer != 0}};
  case Kind::Integer:
    return json::Object{{"constant", leaf.integer}};
  case Kind::Real: // JSON has no infinities.
    return json::Object{{"float", formatText("{}", leaf.real)}};
  case Kind::Text:
    return json::Object{{"constant", leaf.text}};
  default:
    return json::Object{{"constant", nullptr}};
  }
}

} // namespace

std::vector<std::string> inputPaths(const Program &program) {
  std::vector<std::string> paths;
  // The tree is a pair: the arguments by position, and those by name.
  for (Route route : routesIn(program.inputTree, program.inputs.size())) {
    size_t position = 0;
    if (route.size() > 1 && !route[1].isKey &&
        !StringRef(route[1].name).getAsInteger(10, position) &&
        position < program.parameterNames.size())
      route[1].name = program.parameterNames[position];
    paths.push_back(route.empty() ? "" : joined(ArrayRef(route).drop_front()));
  }
  return paths;
}

std::vector<std::string> outputNames(const Program &program) {
  std::vector<std::string> names;
  llvm::StringSet<> taken;
  for (auto [position, route] :
       llvm::enumerate(routesIn(program.outputTree, program.outputs.size()))) {
    const std::vector<std::string> &former = program.extras.formerNames;
    std::string name =
        joined(ArrayRef(route).drop_until(std::mem_fn(&Step::isKey)));
    if (name.empty())
      name = position < former.size() ? former[position]
                                      : program.outputs[position].text;
    while (program.outputs[position].isValue() && !taken.insert(name).second)
      name += formatText("_{}", position);
    names.push_back(name);
  }
  return names;
}

std::string describeSignature(const Program &program,
                              ArrayRef<std::string> changedInputs) {
  json::Array inputs, outputs;
  auto describe = [&](const Argument &leaf, StringRef name) {
    json::Object described = describeLeaf(leaf, name);
    if (const TensorMeta *meta = program.graph.metaOf(leaf.text);
        meta && meta->isComplex())
      described["complex"] = true;
    return described;
  };
  for (const Argument &input : program.inputs)
    inputs.push_back(describe(input, input.text));
  for (auto [output, name] : llvm::zip(program.outputs, outputNames(program)))
    outputs.push_back(describe(output, name));
  for (auto [output, former] : llvm::zip(outputs, program.extras.formerNames))
    (*output.getAsObject())["former_name"] = former;
  return formatText("{}",
                    json::Value(json::Object{
                        {"parameters", json::Array(program.parameterNames)},
                        {"input_tree", program.inputTree},
                        {"output_tree", program.outputTree},
                        {"inputs", std::move(inputs)},
                        {"outputs", std::move(outputs)},
                        {"changed_inputs", json::Array(changedInputs)}}));
}

} // namespace kerf::torch
