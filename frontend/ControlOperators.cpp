// If, Loop and Scan.

#include "frontend/Operators.h"

#include "ir/Folding.h"

namespace kerf {
namespace {

/// A loop over sequences is written out, as they exist only while importing.
constexpr int64_t maxUnrolledSteps = 4096;

Tensors tensorsIn(Node &n, ArrayRef<Item> items) {
  return llvm::map_to_vector<4>(items, [&](const Item &item) {
    return item.sequence ? n.graph.fail("a sequence can pass only through "
                                        "control flow that constants decide")
                         : item.tensor;
  });
}

/// 0 or 1.
SymInt truthOf(Tensor condition) { return readSize(condition, 0, 1); }

Outputs importIf(Node &n) {
  SymInt condition = truthOf(n[0]);
  n.ignore({"then_branch", "else_branch"});
  if (condition.isConstant())
    return n.subgraph(condition == 0 ? "else_branch" : "then_branch", {});
  return branch(
      n.graph, condition,
      [&] { return tensorsIn(n, n.subgraph("then_branch", {})); },
      [&] { return tensorsIn(n, n.subgraph("else_branch", {})); });
}

/// One step of a Loop: whether to go on, the state, and then the slices.
Outputs runStep(Node &n, const SymInt &step, ArrayRef<Item> state) {
  Outputs arguments{n.graph.sizes(step, {}),
                    n.graph.fill(n.graph.ops.getI1Type(), {}, 1.0)};
  llvm::append_range(arguments, state);
  Outputs results = n.subgraph("body", arguments);
  if (results.size() <= state.size())
    results.assign(state.size() + 1,
                   n.graph.fail("the body has too few outputs"));
  return results;
}

Outputs unrollLoop(Node &n, const SymInt &count, Outputs state) {
  if (!count.isConstant() || count.constantTerm() > maxUnrolledSteps)
    return n.graph.fail(
        "a loop over sequences needs a constant count of at most {}",
        maxUnrolledSteps);
  SmallVector<Tensors> slices;
  for (int64_t step = 0; step < count.constantTerm() && !n.graph.failed();
       ++step) {
    Outputs results = runStep(n, step, state);
    std::copy_n(results.begin() + 1, state.size(), state.begin());
    Tensors these =
        tensorsIn(n, ArrayRef<Item>(results).drop_front(state.size() + 1));
    slices.resize(these.size());
    for (auto [all, slice] : llvm::zip(slices, these))
      all.push_back(slice);
    SymInt proceeds = n.optional(1) ? truthOf(tensorsIn(n, results[0])[0]) : 1;
    if (!proceeds.isConstant())
      return n.graph.fail("a loop over sequences needs a constant condition");
    if (proceeds == 0)
      break;
  }
  for (const Tensors &all : slices)
    state.push_back(stack(all, 0));
  return state;
}

Outputs importLoop(Node &n) {
  // "For ever" is often written as the largest integer.
  Tensor limit = n.optional(0) ? clamp(n[0], 0, maxLateSize)
                               : n.graph.sizes(SymInt(maxLateSize), {});
  SymInt count = readSize(limit, 0) * (n.optional(1) ? truthOf(n[1]) : 1);
  Outputs state(n.items().drop_front(std::min<size_t>(n.items().size(), 2)));
  n.ignore({"body"});
  if (llvm::any_of(
          state, [](const Item &item) { return item.sequence.has_value(); }) ||
      n.subgraphHas("body", "SequenceAt"))
    return unrollLoop(n, count, state);
  return loop(n.graph, count, tensorsIn(n, state),
              [&](const SymInt &step, const Tensors &carried) {
                Tensors results =
                    tensorsIn(n, runStep(n, step, Outputs(carried)));
                Iteration next{
                    Tensors(ArrayRef(results).slice(1, carried.size())),
                    Tensors(ArrayRef(results).drop_front(carried.size() + 1))};
                if (n.optional(1))
                  next.proceeds = truthOf(results[0]);
                return next;
              });
}

Outputs importScan(Node &n) {
  if (n.opset < 9)
    return n.graph.fail("its batched form of opset 8 is not supported");
  Tensors inputs(n.inputs());
  int64_t scannedCount = n.integer("num_scan_inputs");
  if (scannedCount < 1 || scannedCount > std::ssize(inputs))
    return n.graph.fail("needs from 1 to {} scanned inputs", inputs.size());
  ArrayRef<Tensor> state = ArrayRef(inputs).drop_back(scannedCount);
  auto setting = [&](StringRef name, size_t position) {
    Axes values = n.integers(name, {});
    return position < values.size() ? values[position] : 0;
  };
  n.ignore({"scan_output_axes", "scan_output_directions"});

  Tensors scanned;
  for (auto [i, input] :
       llvm::enumerate(ArrayRef(inputs).take_back(scannedCount))) {
    Tensor x = moveAxis(input, setting("scan_input_axes", i), 0);
    x = i == 0 ? x : withExtent(x, 0, scanned[0].extent(0));
    scanned.push_back(setting("scan_input_directions", i) ? reverse(x, 0) : x);
  }
  Tensors results =
      loop(n.graph, scanned[0].extent(0), state,
           [&](const SymInt &step, const Tensors &carried) {
             Outputs arguments(carried);
             for (Tensor x : scanned)
               arguments.push_back(pick(x, 0, step));
             Tensors next = tensorsIn(n, n.subgraph("body", arguments));
             size_t kept = std::min(next.size(), carried.size());
             return Iteration{Tensors(ArrayRef(next).take_front(kept)),
                              Tensors(ArrayRef(next).drop_front(kept))};
           });
  for (auto [i, y] : llvm::enumerate(
           llvm::drop_begin(results, std::min(results.size(), state.size()))))
    y = moveAxis(setting("scan_output_directions", i) ? reverse(y, 0) : y, 0,
                 setting("scan_output_axes", i));
  return results;
}

} // namespace

void addControlOperators(OperatorTable &table) {
  table["If"] = importIf;
  table["Loop"] = importLoop;
  table["Scan"] = importScan;
}

} // namespace kerf
