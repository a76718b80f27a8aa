#include "codegen/cuda/Epilogue.h"

namespace kerf::cuda {

Epilogue::Epilogue(BlockEmitter &e, const Shape &extents, Placement place)
    : width(alignmentOf(extents[1], fullLanes(e.kernel))), e(e),
      extents(extents), place(std::move(place)),
      lanes(e.makeLanes(width, width)) {}

SymInt Epilogue::clamp(const SymInt &value, const SymInt &extent) {
  for (const auto &[bound, symbol] : clamped)
    if (bound.index == value && bound.extent == extent)
      return symbol;
  SymInt symbol = e.assume(min(value, extent - 1), extent);
  clamped.push_back({{value, extent}, symbol});
  return symbol;
}

void Epilogue::plan(const SymInt &row, const SymInt &column) {
  SymInt vector = floorDiv(column, width), count = floorDiv(extents[1], width);
  // A vector outside reads what the nearest one does, and stores nothing.
  SymInt first = clamp(vector, count) * width;
  vectors.push_back({place(clamp(row, extents[0]), first + lanes.id),
                     {{row, extents[0]}, {vector, count}}});
}

void Epilogue::preloadConstants() {
  e.preloadFinish(vectors.front().index, lanes,
                  [&](BlockArgument input) { return e.isConstant(input); });
}

void Epilogue::preload(size_t count) {
  for (; count > 0 && loaded < vectors.size(); --count)
    e.preloadFinish(vectors[loaded++].index, lanes);
}

void Epilogue::finishNext(Value sums) {
  const Vector &next = vectors[finished++];
  e.finishIf(e.holds(next.isInside), sums, next.index, lanes);
  preload(1);
}

} // namespace kerf::cuda
