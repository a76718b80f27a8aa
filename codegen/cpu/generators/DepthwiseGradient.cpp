// The gradient of a depthwise conv's filter, with vectors across the channels.
// A task is a block of channels, for one part of the pixels:
//
//     for each pass over the pixels                 (which stay in the cache)
//       for each vector of channels
//         for each pixel: add its products to a register for each tap

#include "codegen/cpu/DeepSums.h"
#include "codegen/cpu/generators/FilterGradient.h"
#include "codegen/cpu/generators/Generators.h"

namespace kerf::cpu {
namespace {

template <typename T> struct DepthwiseGradientChoices {
  T depth;    // The pixels of a pass, at most.
  T channels; // Of a task.

  void forEach(auto visit) {
    visit("depth", depth);
    visit("channels", channels);
  }
};

class DepthwiseGradientEmitter {
public:
  DepthwiseGradientEmitter(TaskEmitter &e,
                           const DepthwiseGradientChoices<int64_t> &settings,
                           int64_t lanes)
      : e(e), op(cast<FilterGradientOp>(e.anchor)), lanes(lanes),
        block(settings.channels), product(op, 0, lanes),
        passes(product, settings.depth), taps(product.window.tapShape()),
        tapCount(numElements(taps).constantTerm()) {}

  void emit() {
    SymInt channels = shapeOf(op)[1];
    Index task = e.beginTasks({shapeOf(op)[0], ceilDiv(channels, block)});
    Span own{task[1] * block, block};
    Origins origins(e, product, passes.length);
    DeepSums deep(e, e.f32, tapCount * block, passes.count, lanes);
    auto sumAt = [&](const SymInt &tap, const SymInt &channel) {
      return deep.sums + (tap * block + channel - own.first);
    };
    e.loop(passes.count, [&](const SymInt &pass) {
      Span pixels = passes.span(e, task[0], pass);
      origins.fill(pixels);
      Value isFirst = e.holds(Bound{deep.passOfTile(pass), 1});
      e.vectors(
          own, channels, lanes, [&](const SymInt &channel, const Lanes &these) {
            for (auto [tap, sum] :
                 llvm::enumerate(sumsOver(pixels, origins, channel, these))) {
              Pointer to = sumAt(int64_t(tap), channel);
              e.store(isFirst ? emitSelect(e, isFirst, sum,
                                           Real(e, sum) + e.load(to, these))
                              : sum,
                      to, these);
            }
          });
      deep.endPass(pass, {0, tapCount * block});
    });
    e.loop(tapCount, [&](const SymInt &tap) {
      e.vectors(
          own, channels, lanes, [&](const SymInt &channel, const Lanes &these) {
            e.finish(e.load(sumAt(tap, channel), these),
                     join(task[0], channel, delinearize(tap, taps), 0), these);
          });
    });
  }

private:
  Emitter::Values sumsOver(const Span &pixels, const Origins &origins,
                           const SymInt &channel, const Lanes &these) {
    Value zero = e.zero(e.f32);
    auto addPixel = [&](const SymInt &item, ValueRange before) {
      Index pixel =
          delinearize(e.assume(pixels.first + item, numElements(product.grid)),
                      product.grid);
      Value gradient = e.element(op.getGradient(), join(pixel, channel), these);
      Index corner = origins.under(item, Index(taps.size()));
      Emitter::Values sums = before;
      for (auto [number, sum] : llvm::enumerate(sums)) {
        Index at = delinearize(int64_t(number), taps);
        for (auto [axis, position] : llvm::enumerate(at))
          position =
              corner[axis + 1] + position * product.window.dilations[axis];
        Value input = e.guarded(
            boundsOf(at, spatialPart(shapeOf(op.getSource()))), these, e.f32,
            [&](const Lanes &in) {
              return e.element(op.getSource(), join(corner[0], at, channel),
                               in);
            },
            [&](const Lanes &) { return zero; });
        sum = emitMultiplyAdd(e, gradient, input, sum);
      }
      return sums;
    };
    return e.loop(pixels.size,
                  Emitter::Values(tapCount, e.spread(zero, these.width)),
                  addPixel);
  }

  TaskEmitter &e;
  FilterGradientOp op;
  int64_t lanes, block;
  FilterProduct product;
  ItemPasses passes;
  Shape taps;
  int64_t tapCount;
};

class DepthwiseGradient final : public TaskGenerator<DepthwiseGradientChoices> {
public:
  StringRef name() const override { return "depthwise_gradient"; }

  bool accepts(const Problem &problem) const override {
    // Each tap is written out.
    constexpr int64_t maxTaps = 128;
    auto op = dyn_cast_if_present<FilterGradientOp>(problem.anchor());
    return op && op.getGroups() > 1 && shapeOf(op).back() == 1 &&
           shapeOf(op)[1] == int64_t(op.getGroups()) &&
           !elementTypeOf(op).isF64() &&
           llvm::product_of(op.getTaps()) <= maxTaps;
  }

  Space choices(const Problem &) const override {
    return {.depth = {16, 32, 64, 128, 256},
            .channels = {16, 32, 64, 128, 256}};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    constexpr int64_t tasksPerThread = 2;
    ArrayRef<SymInt> shape = shapeOf(problem.anchor()->getResult(0));
    int64_t share = (shape[0] * shape[1]).typical() /
                    (tasksPerThread * problem.target.threads);
    return {{.depth = 64, .channels = choices(problem).channels.atMost(share)}};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    DepthwiseGradientEmitter(e, settings, target.lanes()).emit();
  }
};

} // namespace

const Generator &depthwiseGradient() {
  return generatorOf<DepthwiseGradient>();
}

} // namespace kerf::cpu
