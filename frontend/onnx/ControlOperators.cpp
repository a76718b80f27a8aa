// If, Loop and Scan.

#include "frontend/onnx/Operators.h"

#include "ir/Constants.h"

namespace kerf {
namespace {

/// A short loop over sequences is written out, so that their elements may
/// differ in shape.
constexpr int64_t maxUnrolledSteps = 4096;

Tensors tensorsIn(Node &n, ArrayRef<Item> items) {
  return llvm::map_to_vector<4>(items, [&](const Item &item) {
    return item.isSequence()
               ? n.graph.fail("wanted a tensor, but got a sequence")
               : item.tensor;
  });
}

/// `items` as tensors that can pass through a branch or a loop. An empty list
/// has no type of its own, and takes that of its counterpart in `later`.
Tensors pack(Node &n, ArrayRef<Item> items, function_ref<Outputs()> later) {
  Tensors packed = llvm::map_to_vector<4>(items, [](const Item &item) {
    return item.isSequence() ? rowsOf(item) : item.tensor;
  });
  if (llvm::all_of(packed, [](Tensor x) { return bool(x); }))
    return packed;
  auto noRows = [&] {
    return n.graph.fill(n.graph.ops.getF32Type(), SymInt(0), 0.0);
  };
  SmallVector<TensorType> types = resultTypesOf(n.graph, [&] {
    return llvm::map_to_vector<4>(later(), [&](const Item &item) {
      Tensor rows = rowsOf(item);
      return rows ? rows : noRows();
    });
  });
  for (auto [position, x] : llvm::enumerate(packed)) {
    if (x)
      continue;
    x = position < types.size()
            ? n.graph.fill(types[position].getElementType(),
                           join(0, without(types[position].getShape(), 0)), 0.0)
            : noRows();
  }
  return packed;
}

/// The inverse, for tensors that stand for the likes of `items`.
Outputs unpack(const Tensors &packed, ArrayRef<Item> items) {
  Outputs unpacked(packed);
  for (auto [item, like] : llvm::zip(unpacked, items))
    if (like.isSequence())
      item = Item::ofRows(item.tensor);
  return unpacked;
}

/// 0 or 1.
SymInt truthOf(Tensor condition) { return readSize(condition, 0, 1); }

Outputs importIf(Node &n) {
  n.ignore({"then_branch", "else_branch"});
  auto runSide = [&](bool holds) {
    return n.subgraph(holds ? "then_branch" : "else_branch", {});
  };
  if (std::optional<bool> holds = n.answer())
    return runSide(*holds);
  SymInt condition = truthOf(n[0]);
  if (condition.isConstant())
    return runSide(condition != 0);

  Outputs kinds;
  std::array<Axes, 2> ranks;
  bool areSidesValid = false;
  auto side = [&](bool holds) {
    kinds = runSide(holds);
    Tensors results = pack(n, kinds, [&] { return runSide(!holds); });
    ranks[holds] = llvm::map_to_vector<4>(results, std::mem_fn(&Tensor::rank));
    areSidesValid = !n.graph.failed();
    return results;
  };
  Tensors results = branch(
      n.graph, condition, [&] { return side(true); },
      [&] { return side(false); });
  if (areSidesValid && ranks[0].size() == ranks[1].size() &&
      ranks[0] != ranks[1] && n.ask(condition))
    llvm::consumeError(n.graph.takeError());
  return unpack(results, kinds);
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

/// Whether constants decide how many steps there are, and those are few.
bool canUnroll(Node &n, const SymInt &count, const Outputs &state) {
  if (!count.isConstant() || count.constantTerm() > maxUnrolledSteps)
    return false;
  bool isKnown = true;
  if (n.optional(1) && count != 0)
    resultTypesOf(n.graph, [&] {
      isKnown = truthOf(tensorsIn(n, runStep(n, 0, state)[0])[0]).isConstant();
      return Tensors();
    });
  return isKnown;
}

Outputs unrollLoop(Node &n, const SymInt &count, Outputs state) {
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

/// A loop whose count is known only as the model runs. A list that each step
/// only appends to is not carried, which would copy it at each step. Its new
/// elements are stacked, like the loop's slices.
class RunTimeLoop {
public:
  RunTimeLoop(Node &n, const SymInt &count, const Outputs &initial)
      : n(n), count(count), initial(initial) {
    for (auto [i, item] : llvm::enumerate(initial)) {
      if (item.isSequence() && n.subgraphOnlyAppends("body", i + 2, i + 1))
        stacked.push_back({i, n.joiningAxisOf(i)});
      else
        carried.push_back(i);
    }
  }

  Outputs import() {
    if (!n.graph.failed() && llvm::any_of(stacked, [](const List &list) {
          return list.joiningAxis.has_value();
        }))
      findRaggedLists();
    return build();
  }

private:
  struct List {
    size_t position; // In the state.
    std::optional<int64_t> joiningAxis;
    TensorType element; // Known once the body has been built.
  };

  /// Elements whose lengths may differ cannot be stacked. If all that reads
  /// their list joins them along that axis, the loop carries the join.
  void findRaggedLists() {
    resultTypesOf(n.graph, [&] {
      build();
      return Tensors();
    });
    llvm::consumeError(n.graph.takeError()); // A true fault will recur.
    llvm::erase_if(stacked, [&](const List &list) {
      if (!isRagged(list))
        return false;
      joined.push_back(list);
      return true;
    });
  }

  bool isRagged(const List &list) const {
    if (!list.joiningAxis || !list.element || !initial[list.position].sequence)
      return false;
    ArrayRef<SymInt> shape = list.element.getShape();
    int64_t axis = axisOf(list);
    return axis >= 0 && axis < std::ssize(shape) && isLate(shape[axis]) &&
           llvm::count_if(shape, [](auto &x) { return isLate(x); }) == 1;
  }

  static int64_t axisOf(const List &list) {
    int64_t axis = list.joiningAxis.value_or(0);
    return axis < 0 ? axis + std::ssize(list.element.getShape()) : axis;
  }

  Outputs carriedOf(ArrayRef<Item> state) const {
    Outputs items;
    for (size_t i : carried)
      items.push_back(state[i]);
    return items;
  }

  /// The lists that are not carried are empty in it.
  Outputs stateOf(const Tensors &packed) const {
    Outputs state(initial.size(), Item::of({}));
    for (auto [i, item] :
         llvm::zip(carried, unpack(packed, carriedOf(initial))))
      state[i] = item;
    return state;
  }

  Tensors start() {
    Tensors packed = pack(n, carriedOf(initial), [&] {
      return carriedOf(ArrayRef<Item>(runStep(n, 0, initial)).drop_front());
    });
    for (const List &list : joined) {
      Shape shape(list.element.getShape());
      shape[axisOf(list)] = 0;
      Tensors parts{n.graph.fill(list.element.getElementType(), shape, 0.0)};
      parts.append(initial[list.position].sequence.value_or(Tensors()));
      packed.push_back(concat(parts, axisOf(list)));
    }
    return packed;
  }

  Iteration iterate(const SymInt &step, const Tensors &before) {
    Outputs results = runStep(n, step, stateOf(before));
    ArrayRef<Item> state = ArrayRef<Item>(results).slice(1, initial.size());
    auto newElementOf = [&](const List &list) {
      const std::optional<Tensors> &added = state[list.position].sequence;
      return added && !n.graph.failed() ? added->front() : n.graph.fail("");
    };
    Iteration next{
        pack(n, carriedOf(state), [&] { return carriedOf(stateOf(before)); })};
    for (auto [list, earlier] :
         llvm::zip(joined, ArrayRef(before).drop_front(carried.size())))
      next.carried.push_back(
          concat({earlier, newElementOf(list)}, axisOf(list)));
    for (List &list : stacked)
      list.element = next.slices.emplace_back(newElementOf(list)).type();
    next.slices.append(
        tensorsIn(n, ArrayRef<Item>(results).drop_front(initial.size() + 1)));
    if (n.optional(1))
      next.proceeds = truthOf(tensorsIn(n, results[0])[0]);
    return next;
  }

  Outputs build() {
    Tensors results = loop(n.graph, count, start(),
                           [&](const SymInt &step, const Tensors &before) {
                             return iterate(step, before);
                           });
    if (n.graph.failed())
      return {};
    Outputs outputs = stateOf(results);
    ArrayRef<Tensor> rest = ArrayRef(results).drop_front(carried.size());
    for (const List &list : joined)
      outputs[list.position] = Item::of(rest.consume_front());
    for (const List &list : stacked) {
      Tensor earlier = rowsOf(initial[list.position]),
             added = rest.consume_front();
      outputs[list.position] =
          Item::ofRows(earlier ? concat({earlier, added}, 0) : added);
    }
    llvm::append_range(outputs, rest);
    return outputs;
  }

  Node &n;
  SymInt count;
  const Outputs &initial;
  SmallVector<size_t> carried;
  SmallVector<List> stacked, joined;
};

Outputs importLoop(Node &n) {
  // "For ever" is often written as the largest integer.
  Tensor limit = n.optional(0) ? clamp(n[0], 0, maxLateSize)
                               : n.graph.sizes(SymInt(maxLateSize), {});
  SymInt count = readSize(limit, 0) * (n.optional(1) ? truthOf(n[1]) : 1);
  Outputs state(n.items().drop_front(std::min<size_t>(n.items().size(), 2)));
  n.ignore({"body"});
  bool hasSequences = llvm::any_of(state, std::mem_fn(&Item::isSequence)) ||
                      n.subgraphHas("body", "SequenceAt");
  return hasSequences && canUnroll(n, count, state)
             ? unrollLoop(n, count, state)
             : RunTimeLoop(n, count, state).import();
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
