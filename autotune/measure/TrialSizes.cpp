// 1. Lists what the kernel asks of the sizes, as inequalities.
// 2. Starts from the typical sizes. While an inequality fails, changes the one
//    dimension that brings them all nearest to holding.

#include "autotune/measure/TrialSizes.h"

#include "ir/Flow.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace kerf {
namespace {

/// For a late extent that is typically 0: enough to fill a few tiles.
constexpr int64_t standInExtent = 32;
/// The guesses for a tensor's axes multiply, and could exhaust the memory.
constexpr int64_t maxLateElements = 1 << 25;

struct Inequality {
  SymInt lesser, greater;
};
using Inequalities = std::vector<Inequality>;

/// The first and the last element that `map` picks must be within `source`.
void addCorners(Inequalities &needs, ArrayRef<SymInt> map,
                ArrayRef<SymInt> result, ArrayRef<SymInt> source) {
  auto isEmpty = [](const SymInt &extent) {
    return !isLate(extent) && extent.typical() <= 0;
  };
  if (llvm::any_of(result, isEmpty))
    return;
  Index first(result.size()), last;
  for (const SymInt &extent : result)
    last.push_back(extent - 1);
  for (const Index &corner : {first, last})
    for (auto [coordinate, extent] : llvm::zip(applyMap(map, corner), source))
      needs.insert(needs.end(), {{0, coordinate}, {coordinate + 1, extent}});
}

Inequalities needsOf(KernelOp kernel) {
  Inequalities needs;
  for (TensorType type : typesIn(kernel)) {
    for (const SymInt &extent : type.getShape())
      needs.push_back({isLate(extent) && extent.range().max > 0, extent});
    if (isLate(type))
      needs.push_back({type.getNumElements(), maxLateElements});
  }
  for (Operation &op : *kernel.getBody())
    TypeSwitch<Operation *>(&op)
        .Case([&](ViewOp view) {
          addCorners(needs, view.getMap(), shapeOf(view),
                     shapeOf(view.getSource()));
        })
        .Case([&](GatherOp gather) {
          addCorners(
              needs, gather.getMap(), shapeOf(gather),
              without(shapeOf(gather.getSource()), int64_t(gather.getAxis())));
        })
        .Case([&](ReshapeOp reshape) {
          SymInt from = typeOf(reshape.getSource()).getNumElements(),
                 to = typeOf(reshape).getNumElements();
          needs.insert(needs.end(), {{from, to}, {to, from}});
        })
        .Case([&](StretchOp stretch) { // Its usual form repeats nothing.
          for (auto [from, to] :
               llvm::zip(shapeOf(stretch.getSource()), shapeOf(stretch)))
            needs.insert(needs.end(), {{from, to}, {to, from}});
        })
        .Case([&](PadOp pad) {
          for (const SymInt &amount : join(pad.getBefore(), pad.getAfter()))
            needs.push_back({0, amount});
        })
        .Case([&](SortOp sort) {
          needs.push_back({shapeOf(sort)[sort.getAxis()],
                           shapeOf(sort.getSource())[sort.getAxis()]});
        });
  return needs;
}

/// A tensor of one element would be legal, but would show little.
Inequalities wishesOf(KernelOp kernel) {
  Inequalities wishes;
  for (TensorType type : typesIn(kernel))
    for (const SymInt &extent : type.getShape())
      if (isLate(extent) && extent.typical() <= 0)
        wishes.push_back({standInExtent, extent});
  return wishes;
}

class SizeSearch {
public:
  explicit SizeSearch(ArrayRef<SymInt> all) : dimensions(all) {
    // An input's typical size is the user's word, so it is the last to change.
    std::ranges::stable_partition(
        dimensions, [](const SymInt &size) { return isLate(size); });
    for (const SymInt &dimension : dimensions)
      sizes[dimension.asAtom()->name] = dimension.typical();
  }

  /// Whether all of `wanted` have come to hold.
  bool meet(const Inequalities &wanted) {
    while (misfit(wanted) > 0) {
      if (llvm::none_of(dimensions, [&](const SymInt &dimension) {
            return improve(dimension, wanted);
          }))
        return false;
    }
    return true;
  }

  DimensionSizes sizes;

private:
  double valueOf(const SymInt &formula) const {
    return double(formula.evaluate(
        [&](const Atom &symbol) { return sizes.at(symbol.name); }));
  }

  /// On a scale that is logarithmic far from 0, so that a count of elements
  /// does not outweigh an extent.
  double misfit(const Inequalities &wanted) const {
    double sum = 0;
    for (const auto &[lesser, greater] : wanted)
      sum += std::max(
          std::asinh(valueOf(lesser)) - std::asinh(valueOf(greater)), 0.0);
    return sum;
  }

  /// Where `dimension` would mend a failing inequality, if that had it as a
  /// term or as a factor; and then some steps towards there.
  SmallVector<double> movesOf(const SymInt &dimension,
                              const Inequalities &wanted) const {
    double now = valueOf(dimension);
    SmallVector<double> moves;
    for (const auto &[lesser, greater] : wanted) {
      double high = valueOf(lesser), low = valueOf(greater);
      if (high <= low ||
          !(lesser.dependsOn(dimension) || greater.dependsOn(dimension)))
        continue;
      moves.append({now + (high - low), now - (high - low)});
      if (low > 0)
        moves.append({now * high / low, now * low / high});
      moves.append({2 * now, now / 2, now + 1, now - 1});
    }
    return moves;
  }

  /// Takes the best move of `dimension`. False if none helps.
  bool improve(const SymInt &dimension, const Inequalities &wanted) {
    const Atom &symbol = *dimension.asAtom();
    int64_t &size = sizes[symbol.name], start = size, best = size;
    double least = misfit(wanted);
    for (double move : movesOf(dimension, wanted)) {
      // The runner is told a size as the extent of an input.
      size = std::llround(
          std::clamp(move, std::max(double(symbol.sizes.min), 0.0),
                     double(std::min(symbol.sizes.max,
                                     std::max(start, maxLateElements)))));
      if (double found = misfit(wanted); found < least)
        std::tie(least, best) = std::pair(found, size);
    }
    size = best;
    return best != start;
  }

  SmallVector<SymInt> dimensions;
};

} // namespace

Expected<DimensionSizes> trialSizesFor(KernelOp kernel) {
  SizeSearch search(allDimensionsOf(kernel->getParentOfType<func::FuncOp>()));
  Inequalities needs = needsOf(kernel), all = wishesOf(kernel);
  llvm::append_range(all, needs);
  if (!search.meet(all) && !search.meet(needs))
    return makeError("its tensors do not fit together at the typical sizes, "
                     "or at any near them; see --dim");
  return search.sizes;
}

} // namespace kerf
