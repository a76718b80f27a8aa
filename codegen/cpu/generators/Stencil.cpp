// Depthwise convs, and those of small groups. Vectors run along the channels,
// across groups. A tile is one vector of some neighbouring pixels of a line:
//
//     for each line of the window, and each input channel of a group
//       load that line's weights
//       for each input pixel under the tile
//         load it once, and add it to each output that it is a tap of
//
// A last tile or vector that would overhang moves back instead, and computes
// some results twice.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/generators/Generators.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace kerf::cpu {
namespace {

template <typename T> struct StencilChoices {
  T lanes, pixels, grain;

  void forEach(auto visit) {
    visit("lanes", lanes);
    visit("pixels", pixels);
    visit("grain", grain);
  }
};

using Values = Emitter::Values;

/// The inputs, and the outputs, of each group.
int64_t groupWidth(ConvOp conv) {
  return shapeOf(conv.getFilter()).back().constantTerm();
}

class StencilEmitter {
public:
  StencilEmitter(TaskEmitter &e, const StencilChoices<int64_t> &settings)
      : e(e), op(cast<ConvOp>(e.anchor)), window(op.getWindow()),
        group(groupWidth(op)), lanes(settings.lanes), pixels(settings.pixels),
        grain(settings.grain), channels(shapeOf(op).back().constantTerm()),
        length(shapeOf(op).take_back(2)[0]) {}

  void emit() {
    int64_t tileWork = pixels * lanes * group * llvm::product_of(window.taps);
    Partition tasks(e,
                    join(shapeOf(op).drop_back(2), ceilDiv(length, pixels),
                         ceilDiv(channels, lanes)),
                    std::max<int64_t>(grain / tileWork, 1), 1);
    tasks.forEach([&](Index first, const Lanes &) {
      SymInt vector = first.pop_back_val();
      SymInt newPixel = first.back() * pixels;
      first.back() = within(newPixel, max(length - pixels, 0));
      int64_t unit = std::min(group, lanes);
      emitTile(first,
               within(vector * (lanes / unit), (channels - lanes) / unit) *
                   unit,
               newPixel, vector * lanes);
    });
  }

private:
  SymInt within(const SymInt &position, const SymInt &last) {
    return provablyLessEqual(position, last)
               ? position
               : e.assume(min(position, last), last + 1);
  }

  /// What lies before `newPixel` or `newChannel` is another tile's too.
  void emitTile(const Index &first, const SymInt &channel,
                const SymInt &newPixel, const SymInt &newChannel) {
    Lanes all = e.makeLanes(lanes, lanes);
    Type type = widen(sumTypeOf(elementTypeOf(op.getSource())), lanes);
    Values sums(pixels, e.constant(e.builder.getZeroAttr(type)));
    if (group >= lanes)
      sums = addLines(sums, first, {0, group}, channel, all);
    // A shuffle needs a constant. In one loop, LLVM would keep what they all
    // load, and spill it.
    for (int64_t input = 0; input < group && group < lanes; ++input)
      sums = addLines(sums, first, {input, 1}, channel, all);
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      Index at = first;
      at.back() += pixel;
      e.whenLess(at.back(), length, [&] {
        e.finishOverlapping({{at.back() - newPixel, pixels},
                             {channel + all.id - newChannel, lanes}},
                            sums[pixel], join(at, channel + all.id), all);
      });
    }
  }

  Values addLines(ValueRange sums, const Index &first, const Span &inputs,
                  const SymInt &channel, const Lanes &all) {
    Shape taps = window.tapShape();
    return e.loops(
        ArrayRef(taps).drop_back(), sums,
        [&](const Index &line, ValueRange before) {
          Index at =
              window.inputIndex(ArrayRef(first).drop_front(), join(line, 0));
          auto addLine = [&] {
            return e.loop(inputs.size, before,
                          [&](const SymInt &i, ValueRange so) {
                            return addInputs(so, join(first[0], at), line,
                                             inputs.first + i, channel, all);
                          });
          };
          Value exists = e.holds(
              boundsOf(ArrayRef(at).drop_back(),
                       spatialPart(shapeOf(op.getSource())).drop_back()));
          return exists ? e.branch(exists, before.getTypes(), addLine,
                                   [&] { return Values(before); })
                        : addLine();
        });
  }

  /// `corner` is the input pixel under the tile's first tap in `line`.
  Values addInputs(Values sums, const Index &corner, const Index &line,
                   const SymInt &input, const SymInt &channel,
                   const Lanes &all) {
    int64_t taps = window.taps.back(), stride = window.strides.back(),
            dilation = window.dilations.back();
    Values weights;
    for (int64_t tap = 0; tap < taps; ++tap)
      weights.push_back(emitFactor(
          e,
          e.element(op.getFilter(),
                    join(line, tap, input, floorDiv(channel + all.id, group),
                         mod(channel + all.id, group)),
                    all),
          elementTypeOf(op.getFilter())));
    // By their offsets from the corner, the outputs and taps that read pixels.
    std::map<int64_t, SmallVector<std::pair<int64_t, int64_t>>> readers;
    for (int64_t pixel = 0; pixel < pixels; ++pixel)
      for (int64_t tap = 0; tap < taps; ++tap)
        readers[pixel * stride + tap * dilation].emplace_back(pixel, tap);
    for (const auto &[offset, pairs] : readers) {
      Index at = corner;
      at.back() += offset;
      Value x = loadInput(at, input, channel, all);
      for (auto [pixel, tap] : pairs)
        sums[pixel] = emitMultiplyAdd(e, x, weights[tap], sums[pixel]);
    }
    return sums;
  }

  /// Each lane gets channel `input` of its own group.
  Value loadInput(const Index &pixel, const SymInt &input,
                  const SymInt &channel, const Lanes &all) {
    Value source = op.getSource();
    Type element = elementTypeOf(source), type = sumTypeOf(element);
    SymInt from = group < lanes ? channel + all.id
                                : floorDiv(channel, group) * group + input;
    Value x = e.guarded(
        Bound{pixel.back(), shapeOf(source).take_back(2)[0]}, all, type,
        [&](const Lanes &in) {
          return emitFactor(e, e.element(source, join(pixel, from), in),
                            element);
        },
        [&](const Lanes &) { return e.zero(type); });
    if (group == 1 || group >= lanes || widthOf(x) == 1)
      return x;
    Axes picks;
    for (int64_t lane = 0; lane < lanes; ++lane)
      picks.push_back(lane / group * group + input.constantTerm());
    return e.create<vector::ShuffleOp>(x, x, picks);
  }

  TaskEmitter &e;
  ConvOp op;
  Window window;
  int64_t group, lanes, pixels, grain, channels;
  SymInt length; // Of a line of the result.
};

class Stencil final : public TaskGenerator<StencilChoices> {
public:
  StringRef name() const override { return "stencil"; }

  /// The widths that hold whole groups, or that a group is a multiple of.
  static Choice laneChoice(const Problem &problem) {
    auto conv = cast<ConvOp>(problem.anchor());
    Choice choice = Choice::powersOfTwo(4, problem.target.lanes());
    llvm::erase_if(choice.values, [&](int64_t lanes) {
      return (lanes % groupWidth(conv) != 0 && groupWidth(conv) % lanes != 0) ||
             !provablyLessEqual(lanes, shapeOf(conv).back());
    });
    return choice;
  }

  /// A tile's sums share the registers with a line of weights, and an input.
  static Choice pixelChoice(const Problem &problem) {
    constexpr int64_t most = 16;
    int64_t taps = cast<ConvOp>(problem.anchor()).getWindow().taps.back();
    return Choice(axisRange(
        1, 1 + std::clamp<int64_t>(problem.target.vectorRegisters - taps - 2, 4,
                                   most)));
  }

  bool accepts(const Problem &problem) const override {
    constexpr int64_t maxTaps = 32; // They are all written out.
    // They make one f32 sum. The largest filters in use are 31x31.
    constexpr int64_t maxTerms = 4 * maxSerialTerms;
    auto conv = dyn_cast_if_present<ConvOp>(problem.anchor());
    if (!conv)
      return false;
    ArrayRef<SymInt> filter = shapeOf(conv.getFilter()).take_back(3);
    return isStatic(filter) && filter[1] != 1 && filter[0] == filter[2] &&
           filter[0] != 0 && conv.getWindow().taps.back() <= maxTaps &&
           provablyLessEqual(workPerElement(conv), maxTerms) &&
           !laneChoice(problem).values.empty();
  }

  /// A group of several vectors fills a matmul's tile.
  bool isPreferred(const Problem &problem) const override {
    return groupWidth(cast<ConvOp>(problem.anchor())) <=
           2 * problem.target.lanes();
  }

  Space choices(const Problem &problem) const override {
    return {laneChoice(problem), pixelChoice(problem), grainChoice()};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    // What a tile costs beside its pixels: its weights, and its rim of inputs.
    constexpr int64_t overhead = 3;
    int64_t length = std::max<int64_t>(
        shapeOf(problem.anchor()->getResult(0)).take_back(2)[0].typical(), 1);
    int64_t pixels = *llvm::min_element(
        pixelChoice(problem).values, [&](int64_t a, int64_t b) {
          return llvm::divideCeilSigned(length, a) * (a + overhead) <
                 llvm::divideCeilSigned(length, b) * (b + overhead);
        });
    SymInt work = typeOf(problem.anchor()->getResult(0)).getNumElements() *
                  workPerElement(problem.anchor());
    return {{.lanes = laneChoice(problem).values.back(),
             .pixels = pixels,
             .grain = grainFor(work, problem.target, 4 * defaultGrain)}};
  }

  /// Its tiles would cross the lines of a 1-d conv, which are pixels.
  int64_t bandGranule(KernelOp kernel, const Settings &) const override {
    return cast<ConvOp>(kernel.getAnchor()).getWindow().rank() > 1;
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &) const override {
    StencilEmitter(e, settings).emit();
  }
};

} // namespace

const Generator &stencil() { return generatorOf<Stencil>(); }

} // namespace kerf::cpu
