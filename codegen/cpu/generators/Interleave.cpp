// Elementwise kernels that gather the few channels of each pixel from far
// apart, as when an image enters a network. Vectors run along the pixels, one
// for each channel, and are shuffled together in registers.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/ParallelLoops.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf::cpu {
namespace {

/// Lane `i` of each of `vectors` in turn, for each `i`.
Value interleaved(Emitter &e, ArrayRef<Value> vectors) {
  int64_t count = std::ssize(vectors), width = widthOf(vectors.front());
  Value all = vectors.front();
  for (Value next : vectors.drop_front())
    all = e.create<vector::ShuffleOp>(all, next,
                                      axisRange(0, widthOf(all) + width));
  Axes picks;
  for (int64_t i = 0; i < count * width; ++i)
    picks.push_back(i % count * width + i / count);
  return e.create<vector::ShuffleOp>(all, all, picks);
}

class Interleave final : public TaskGenerator<VectorChoices> {
public:
  StringRef name() const override { return "interleave"; }

  bool accepts(const Problem &problem) const override {
    // Its shuffles grow as the square of the channels.
    constexpr int64_t maxChannels = 16, minPixels = 8;
    KernelOp kernel = problem.kernel;
    Value domain = domainOf(kernel);
    ArrayRef<SymInt> shape = shapeOf(domain);
    if (kernel.getAnchor() || kernel.getNumResults() > 1 ||
        hasTallies(kernel) || shape.size() < 2 || partOf(kernel.getResult(0)) ||
        !shape.back().isConstant() ||
        !provablyInRange(shape.back() - 2, maxChannels - 1) ||
        likelyLength(shape.end()[-2]) < minPixels)
      return false;
    Index index = coordinatesOf(shape);
    return !loadsAreDense(domain, index, index.back()) &&
           llvm::all_of(kernel.getBody()->without_terminator(),
                        llvm::IsaPred<MapOp, ViewOp, ReshapeOp, PadOp, FillOp>);
  }

  /// Pixels that are wider, or far apart themselves, may well be transposed.
  bool isPreferred(const Problem &problem) const override {
    constexpr int64_t fewChannels = 8;
    Value domain = domainOf(problem.kernel);
    Index index = coordinatesOf(shapeOf(domain));
    return (shapeOf(domain).back().typical() < fewChannels &&
            loadsAreDense(domain, index, index.end()[-2])) ||
           !transpose().accepts(problem);
  }

  Space choices(const Problem &problem) const override {
    return {Choice::powersOfTwo(4, problem.target.lanes()), grainChoice()};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    ArrayRef<SymInt> shape = shapeOf(domainOf(problem.kernel));
    return {
        {.lanes = choices(problem).lanes.atMost(likelyLength(shape.end()[-2])),
         .grain = grainFor(numElements(shape), problem.target)}};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &) const override {
    Value domain = domainOf(e.kernel);
    ArrayRef<SymInt> shape = shapeOf(domain);
    int64_t channels = shape.back().constantTerm();
    Partition tasks(e, shape.drop_back(), settings.grain / channels,
                    settings.lanes);
    tasks.forEach([&](Index pixel, const Lanes &lanes) {
      Emitter::Values vectors;
      for (int64_t channel = 0; channel < channels; ++channel)
        vectors.push_back(e.element(domain, join(pixel, channel), lanes));
      if (lanes.width == 1) {
        for (auto [channel, value] : llvm::enumerate(vectors))
          e.storeResult(value, join(pixel, channel), lanes);
        return;
      }
      for (Value &vector : vectors)
        vector = e.spread(vector, lanes.width);
      pixel.back() = lanes.inFirst(pixel.back());
      SymInt pixels =
          lanes.mask ? shape.end()[-2] - pixel.back() : SymInt(lanes.width);
      // The last coordinate runs on into the pixels that follow.
      Lanes run = e.makeLanes(lanes.width * channels, pixels * channels);
      e.storeResult(interleaved(e, vectors), join(pixel, run.id), run);
    });
  }
};

} // namespace

const Generator &interleave() { return generatorOf<Interleave>(); }

} // namespace kerf::cpu
