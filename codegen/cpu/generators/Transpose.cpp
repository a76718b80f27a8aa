// Kernels that read runs of memory along one axis and write them along another.
// A square of vectors is transposed in registers, so both sides move whole
// ones.

#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/ParallelLoops.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf::cpu {
namespace {

/// Each round zips the first half of the vectors with the second.
Emitter::Values transposed(Emitter &e, Emitter::Values square) {
  int64_t side = std::ssize(square);
  for (int64_t done = 1; done < side; done *= 2) {
    Emitter::Values zipped;
    for (int64_t i = 0; i < side; ++i) {
      Axes picks;
      for (int64_t lane = 0; lane < side; ++lane)
        picks.push_back(i % 2 * side / 2 + lane / 2 + lane % 2 * side);
      zipped.push_back(e.create<vector::ShuffleOp>(
          square[i / 2], square[(i + side) / 2], picks));
    }
    square = zipped;
  }
  return square;
}

/// The axis that the kernel's loads run along, if that is not its last.
std::optional<int64_t> axisOfLoads(KernelOp kernel) {
  constexpr int64_t minExtent = 8; // Of a square that is mostly full.
  ArrayRef<SymInt> shape = shapeOf(kernel);
  Index index = coordinatesOf(shape);
  if (kernel.getAnchor() || shape.empty() ||
      shape.back().typical() < minExtent ||
      loadsAreDense(kernel.getYielded(), index, index.back()))
    return std::nullopt;
  for (int64_t axis = std::ssize(shape) - 1; axis-- > 0;)
    if (shape[axis].typical() >= minExtent &&
        loadsAreDense(kernel.getYielded(), index, index[axis]))
      return axis;
  return std::nullopt;
}

class Transpose final : public TaskGenerator {
  StringRef name() const override { return "transpose"; }
  bool accepts(const Problem &problem) const override {
    return axisOfLoads(problem.kernel).has_value();
  }

  SmallVector<Choice> choices(const Problem &problem) const override {
    return {Choice::powersOfTwo("lanes", 4, problem.target.lanes()),
            grainChoice()};
  }

  SmallVector<Schedule> suggest(const Problem &problem) const override {
    // Sixteen lines a power of two apart would not fit in one set of L1.
    constexpr int64_t lanes = 8;
    return {{"transpose",
             {{"lanes", choices(problem)[0].atMost(lanes)},
              {"grain", defaultGrain}}}};
  }

  void emit(TaskEmitter &e, const Schedule &schedule,
            const Target &) const override {
    int64_t axis = *axisOfLoads(e.kernel), lanes = schedule["lanes"];
    ArrayRef<SymInt> shape = shapeOf(e.kernel);
    // A strip reads whole cache lines, and writes as many runs.
    constexpr int64_t strip = 16;
    Partition tasks(e,
                    join(shape.take_front(axis), ceilDiv(shape[axis], strip),
                         shape.drop_front(axis + 1).drop_back()),
                    schedule["grain"] /
                        std::max<int64_t>(strip * shape.back().typical(), 1),
                    1);
    tasks.forEach([&](const Index &point, const Lanes &) {
      auto indexOf = [&](const SymInt &row, const SymInt &column) {
        Index index = join(point, column);
        index[axis] = row;
        return index;
      };
      emitTransposition(
          e, {point[axis] * strip, strip}, shape[axis],
          {0, roundUp(shape.back(), lanes)}, shape.back(), lanes,
          [&](const SymInt &row, const SymInt &column, const Lanes &these) {
            return e.element(e.kernel.getYielded(), indexOf(row, column),
                             these);
          },
          [&](Value value, const SymInt &row, const SymInt &column,
              const Lanes &these) {
            e.storeResult(value, indexOf(row, column), these);
          });
    });
  }
};

} // namespace

void emitTransposition(
    Emitter &e, const Span &rows, const SymInt &rowCount, const Span &columns,
    const SymInt &columnCount, int64_t lanes,
    function_ref<Value(const SymInt &, const SymInt &, const Lanes &)> load,
    function_ref<void(Value, const SymInt &, const SymInt &, const Lanes &)>
        store) {
  e.vectors(rows, rowCount, lanes, [&](const SymInt &row, const Lanes &down) {
    e.vectors(
        columns, columnCount, lanes,
        [&](const SymInt &column, const Lanes &across) {
          if (down.width == 1 ||
              across.width == 1) { // One side is a single element.
            return store(load(row, column, down.width == 1 ? across : down),
                         row, column, down.width == 1 ? across : down);
          }
          SymInt top = row.substitute(down.id, 0),
                 left = column.substitute(across.id, 0);
          Emitter::Values square;
          for (int64_t i = 0; i < lanes; ++i) {
            SymInt source =
                across.mask ? min(left + i, columnCount - 1) : left + i;
            square.push_back(e.spread(load(row, source, down), lanes));
          }
          square = transposed(e, square);
          for (int64_t i = 0; i < lanes; ++i)
            e.whenLess(down.mask ? top + i : 0, down.mask ? rowCount : 1,
                       [&] { store(square[i], top + i, column, across); });
        });
  });
}

const Generator &transpose() {
  static const Transpose generator;
  return generator;
}

} // namespace kerf::cpu
