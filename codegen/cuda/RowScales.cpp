#include "codegen/cuda/RowScales.h"

#include "codegen/emit/Moments.h"

namespace kerf::cuda {

using Values = Emitter::Values;

/// The banks serve eight rows at once, and a stage is at least two chunks wide.
static constexpr int64_t rowsAtOnce = 8, maxThreadsPerRow = 2;

RowStatisticOp statisticOf(const Product &product) {
  for (Operation *user : product.lhs.getUsers())
    if (auto op = dyn_cast<RowStatisticOp>(user))
      return op;
  return nullptr;
}

RowScales::RowScales(BlockEmitter &e, const Product &product,
                     const SymInt &corner, const Span &rows, int64_t threads)
    : e(e), op(statisticOf(product)), rows(rows),
      team(e,
           std::clamp<int64_t>(threads / rows.size.constantTerm(), 1,
                               maxThreadsPerRow),
           rowsAtOnce),
      teams(threads / team.size) {
  for (size_t number = 0;
       op && int64_t(number) * teams < rows.size.constantTerm(); ++number) {
    SymInt row = min(corner + rows.first + ownRow(number), product.rows - 1);
    pivots.push_back(Moments::start(e, op, e.assume(row, product.rows)).pivot);
  }
}

SymInt RowScales::ownRow(size_t number) const {
  return mod(int64_t(number) * teams + mod(team.number, teams), rows.size);
}

Values RowScales::start() const {
  return Values(2 * pivots.size(), e.constant(scalarAttribute(e.f32, 0)));
}

Values RowScales::absorb(ValueRange carried, const SharedTile &stage) const {
  Values next;
  int64_t width = chunkOf(stage.start.element);
  for (auto [number, pivot] : llvm::enumerate(pivots)) {
    Moments so{
        {e, pivot}, {e, carried[2 * number]}, {e, carried[2 * number + 1]}};
    Lanes lanes = e.makeLanes(width, width);
    for (int64_t first = 0; first < stage.width; first += team.size * width) {
      Pointer chunk =
          stage.at(e, rows.first + ownRow(number), first + team.member * width);
      for (Value x : e.lanesOf(e.load(chunk + lanes.id, lanes)))
        so.add({e, x});
    }
    next.append({so.sum, so.squares});
  }
  return next;
}

void RowScales::finish(ValueRange carried, const Pointer &room) {
  table = room;
  auto total = [&](size_t i) {
    return Real(e, team.combine(Combiner::Sum, e.f32, carried[i]));
  };
  for (auto [number, pivot] : llvm::enumerate(pivots)) {
    Value scale =
        Moments{{e, pivot}, total(2 * number), total(2 * number + 1)}.statistic(
            op);
    e.when(e.holds({{team.member, 1}, {mod(team.number, teams), rows.size}}),
           [&] { e.store(scale, table + ownRow(number)); });
  }
}

void RowScales::supply(const SymInt &row) const {
  if (op)
    e.supplied[RowStatisticOp(op)] = e.load(table + row);
}

} // namespace kerf::cuda
