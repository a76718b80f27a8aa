#include "codegen/cpu/Transposition.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf::cpu {

/// Each round zips the first half of the vectors with the second.
static Emitter::Values transposed(Emitter &e, Emitter::Values square) {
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
          SymInt top = down.inFirst(row), left = across.inFirst(column);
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

} // namespace kerf::cpu
