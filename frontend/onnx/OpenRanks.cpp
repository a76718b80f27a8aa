#include "frontend/onnx/OpenRanks.h"

namespace kerf {
namespace {

/// Each question doubles the code. This is enough for all axes of an image.
constexpr int maxQuestions = 5;
/// Each attempt imports all that waits, which may be most of the model.
constexpr int maxFailedJoins = 8;

bool mayJoin(const onnx::Node &node) {
  return node.outputs.size() == 1 &&
         (node.opType.starts_with("Reduce") ||
          llvm::is_contained({"Reshape", "Flatten", "Size"}, node.opType));
}

/// The result of the last of `nodes`, given `answers` for the first.
Tensors importEachCase(const Scope &outer, ArrayRef<const onnx::Node *> nodes,
                       SmallVector<bool> answers, int questions) {
  GraphBuilder &graph = outer.session.graph;
  Scope scope = outer.nested();
  StringRef result = nodes.back()->outputs[0];
  for (; !nodes.empty() && !graph.failed(); nodes = nodes.drop_front()) {
    Inquiry inquiry{std::exchange(answers, {}), questions < maxQuestions};
    if (Error error = scope.addNode(*nodes.front(), inquiry))
      return {graph.fail("{}", llvm::toString(std::move(error)))};
    if (!inquiry.question)
      continue;
    auto given = [&](bool answer) {
      SmallVector<bool> more = inquiry.answers;
      more.push_back(answer);
      return importEachCase(scope, nodes, more, questions + 1);
    };
    return branch(
        graph, *inquiry.question, [&] { return given(true); },
        [&] { return given(false); }, Merging::Formula);
  }
  if (graph.failed())
    return {};
  return {llvm::cantFail(scope.lookUp(result)).tensor};
}

} // namespace

Error OpenRanks::add(const onnx::Node &node) {
  auto isOpen = [&](StringRef name) { return open.contains(name); };
  if (open.empty() || llvm::none_of(namesReadBy(node), isOpen)) {
    Inquiry inquiry;
    KERF_CHECK(scope.addNode(node, inquiry));
    if (!inquiry.question)
      return Error::success();
  }
  waiting.push_back(&node);
  for (StringRef name : node.outputs)
    if (!name.empty())
      open.insert(name);
  if (mayJoin(node) && failedJoins < maxFailedJoins)
    tryToJoin(node);
  return Error::success();
}

void OpenRanks::tryToJoin(const onnx::Node &node) {
  Tensors joined = importEachCase(scope, neededFor(node.outputs), {}, 0);
  // If the model is at fault, settling will say so.
  if (llvm::errorToBool(scope.session.graph.takeError())) {
    ++failedJoins;
    return;
  }
  scope.define(node.outputs[0], joined[0]);
  open.erase(node.outputs[0]);
  waiting.pop_back();
}

Error OpenRanks::settle(ArrayRef<onnx::ValueInfo> outputs) {
  auto names = llvm::map_to_vector(
      outputs, [](const onnx::ValueInfo &output) { return output.name; });
  for (const onnx::Node *node : neededFor(names)) {
    Inquiry inquiry{.mayAsk = false};
    KERF_CHECK(scope.addNode(*node, inquiry));
  }
  return Error::success();
}

OpenRanks::Nodes OpenRanks::neededFor(ArrayRef<StringRef> names) const {
  DenseSet<StringRef> wanted(llvm::from_range, names);
  Nodes needed;
  for (const onnx::Node *node : llvm::reverse(waiting)) {
    if (llvm::none_of(node->outputs, [&](StringRef name) {
          return !name.empty() && wanted.contains(name);
        }))
      continue;
    needed.push_back(node);
    wanted.insert_range(namesReadBy(*node));
  }
  std::ranges::reverse(needed);
  return needed;
}

} // namespace kerf
