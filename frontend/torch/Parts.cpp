#include "frontend/torch/Parts.h"

#include "frontend/torch/Lookup.h"
#include "frontend/torch/Structure.h"
#include "support/Suggestions.h"

#include "llvm/ADT/StringSet.h"

namespace kerf::torch {
namespace {

using Kind = Argument::Kind;

Expected<Argument> tensorNamed(const Program &program, const Part &whole,
                               const std::string &name) {
  for (const auto &[outputName, output] : whole.outputs)
    if (outputName == name && output.kind == Kind::Tensor)
      return output;
  if (!program.graph.metaOf(name))
    return makeError(
        "the model has no value '{}' to cut at{}", name,
        suggestion(name, llvm::make_first_range(program.graph.tensors)));
  return Argument{Kind::Tensor, name};
}

/// For each view, the value whose memory it may share. One that is `given`
/// starts anew.
llvm::StringMap<std::string> storagesOf(const Graph &graph,
                                        const llvm::StringSet<> &given) {
  llvm::StringMap<std::string> storages;
  for (const Call &call : graph.calls) {
    if (!findOperator(call, graph).mayAlias)
      continue;
    // The first argument with tensors has one for all results, or one for each.
    SmallVector<std::string> sources;
    for (const NamedArgument &input : call.inputs)
      if (sources.empty())
        forEachValue(input.value, [&](const Argument &value) {
          sources.push_back(value.text);
        });
    for (auto [position, output] : llvm::enumerate(call.outputs)) {
      if (sources.empty() || given.contains(output.text))
        continue;
      const std::string &source = sources[position % sources.size()];
      std::string storage =
          storages.contains(source) ? storages.lookup(source) : source;
      storages[output.text] = storage;
    }
  }
  return storages;
}

} // namespace

Part wholeOf(const Program &program) {
  Part whole;
  llvm::copy_if(program.inputs, std::back_inserter(whole.inputs),
                std::mem_fn(&Argument::isValue));
  for (auto [name, output] : llvm::zip(outputNames(program), program.outputs))
    if (output.isValue())
      whole.outputs.emplace_back(name, output);
  llvm::append_range(whole.calls,
                     llvm::make_pointer_range(program.graph.calls));
  return whole;
}

Expected<Part> partBetween(const Program &program, ArrayRef<std::string> from,
                           ArrayRef<std::string> to) {
  Part whole = wholeOf(program), part;
  if (from.empty() && to.empty())
    return whole;
  llvm::StringSet<> given, read, readStorages;
  for (const std::string &name : from) {
    KERF_TRY(part.inputs.emplace_back(), tensorNamed(program, whole, name));
    given.insert(part.inputs.back().text);
  }
  for (const std::string &name : to) {
    KERF_TRY(Argument output, tensorNamed(program, whole, name));
    part.outputs.emplace_back(name, output);
  }
  if (to.empty())
    part.outputs = whole.outputs;

  // Backwards: a node is needed for its results, or for what it writes in
  // place.
  llvm::StringMap<std::string> storages = storagesOf(program.graph, given);
  auto storageOf = [&](const std::string &name) {
    return storages.contains(name) ? storages.at(name) : name;
  };
  auto noteRead = [&](const Argument &value) {
    read.insert(value.text);
    readStorages.insert(storageOf(value.text));
  };
  for (const Argument &output : llvm::make_second_range(part.outputs)) {
    read.insert(output.text);
    // A value to cut at is taken before anything is written over it.
    if (to.empty())
      readStorages.insert(storageOf(output.text));
  }
  for (const Call *call : llvm::reverse(whole.calls)) {
    bool isInPlace = findOperator(*call, program.graph).isInPlace;
    if (isSizeArithmetic(call->target) ||
        llvm::none_of(call->outputs, [&](const Argument &output) {
          return !given.contains(output.text) &&
                 (read.contains(output.text) ||
                  (isInPlace && readStorages.contains(storageOf(output.text))));
        }))
      continue;
    part.calls.push_back(call);
    for (const NamedArgument &input : call->inputs)
      forEachValue(input.value, noteRead);
  }
  std::ranges::reverse(part.calls);

  for (const Argument &input : part.inputs)
    if (!read.contains(input.text))
      return makeError("the outputs do not depend on '{}'", input.text);
  llvm::copy_if(whole.inputs, std::back_inserter(part.inputs),
                [&](const Argument &input) {
                  return !given.contains(input.text) &&
                         (read.contains(input.text) ||
                          input.kind == Kind::Symbolic);
                });
  return part;
}

} // namespace kerf::torch
