// Pools, and convs of few inputs or outputs, whose channels are too few to fill
// a vector or do not lie side by side. Vectors run along a line of the image. A
// task is a patch of one group's results:
//
//     copy the lines under the patch into scratch, with their padding
//       and with each phase of the stride apart
//     for each line of the patch, block of outputs and vector
//       combine the taps, each of which is a plain load
//
// So no tap is checked against the image's edges, and the source may have any
// layout, or be computed.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/ParallelLoops.h"
#include "codegen/emit/Sums.h"

#include <set>

namespace kerf::cpu {
namespace {

template <typename T> struct PlanarChoices {
  T lanes;
  T outputs{1};     // That share each load.
  T lines, vectors; // Of a patch.

  void forEach(auto visit) {
    visit("lanes", lanes);
    visit("outputs", outputs);
    visit("lines", lines);
    visit("vectors", vectors);
  }
};
using PlanarSettings = PlanarChoices<int64_t>;

/// A conv's channels; or a pool's, which are each a group.
struct Channels {
  explicit Channels(Operation *anchor)
      : groups(shapeOf(anchor->getOperand(0)).back()) {
    if (auto conv = dyn_cast<ConvOp>(anchor)) {
      ArrayRef<SymInt> filter = shapeOf(conv.getFilter()).take_back(3);
      inputs = filter[0];
      groups = filter[1];
      outputs = filter[2];
    }
  }

  SymInt groups, inputs = 1, outputs = 1; // The last two are of a group.
};

/// The results that a task has along each axis of the image.
Axes patchOf(const Window &window, const PlanarSettings &settings) {
  Axes patch(window.rank(), 1);
  patch.back() = settings.lanes * settings.vectors;
  if (window.rank() > 1)
    patch.end()[-2] = settings.lines;
  return patch;
}

/// The shape of the copy of what lies under a patch: channels, lines, phases of
/// the stride along a line, and the pixels of one phase.
Shape copyShapeOf(Operation *anchor, const PlanarSettings &settings) {
  Window window = cast<WindowedOp>(anchor).getWindow();
  Shape shape{Channels(anchor).inputs};
  for (auto [axis, results] : llvm::enumerate(patchOf(window, settings)))
    shape.push_back((results - 1) * window.strides[axis] +
                    window.span(int64_t(axis)));
  int64_t stride = window.strides.back();
  SymInt phase = roundUp(ceilDiv(shape.pop_back_val(), stride),
                         cacheLine / int64_t(sizeof(float)));
  return join(shape, stride, phase);
}

class PlanarEmitter {
public:
  PlanarEmitter(TaskEmitter &e, const PlanarSettings &settings, int64_t native)
      : e(e), window(cast<WindowedOp>(e.anchor).getWindow()),
        channels(e.anchor), source(e.anchor->getOperand(0)),
        type(scalarTypeOf(elementTypeOf(source))), width(settings.lanes),
        native(native), block(settings.outputs),
        patch(patchOf(window, settings)),
        results(spatialPart(shapeOf(e.anchor->getResult(0)))),
        copyShape(copyShapeOf(e.anchor, settings)),
        copy(e.allocate(comparesKeys() ? e.i32 : type,
                        numElements(copyShape))) {}

  void emit() {
    Shape patches;
    for (auto [extent, size] : llvm::zip(results, patch))
      patches.push_back(ceilDiv(extent, size));
    Index task =
        e.beginTasks(join(shapeOf(source).front(), channels.groups, patches));
    image = task[0];
    group = task[1];
    Shape counts;
    for (int64_t axis = 0; axis < window.rank(); ++axis) {
      corner.push_back(task[axis + 2] * patch[axis]);
      counts.push_back(min(results[axis] - corner.back(), patch[axis]));
    }
    counts.pop_back();

    Shape lines{channels.inputs};
    for (auto [axis, count] : llvm::enumerate(counts))
      lines.push_back((count - 1) * window.strides[axis] +
                      window.span(int64_t(axis)));
    e.loops(lines, [&](const Index &line) { copyLine(line); });
    // A last block that would overhang moves back, and repeats some outputs.
    SymInt lastStart = channels.outputs - block;
    e.loops(join(counts, ceilDiv(channels.outputs, block)), [&](Index line) {
      SymInt start = line.pop_back_val() * block;
      computeLine(line, e.assume(min(start, lastStart), lastStart + 1), start);
    });
  }

private:
  /// `line` is a channel of the group, and a position under the patch.
  void copyLine(const Index &line) {
    Pointer to = copy + linearize(join(line, 0, 0), copyShape);
    int64_t stride = window.strides.back();
    if (stride == 1)
      return fillLine(line, to, copyShape.back());
    // Beyond that, only masked lanes look.
    SymInt pixels = roundUp(
        patch.back() + (window.span(window.rank() - 1) - 1) / stride, native);
    Pointer whole = e.allocate(copy.element, pixels * stride);
    fillLine(line, whole, pixels * stride);
    e.vectors(pixels, native, [&](const SymInt &i, const Lanes &lanes) {
      for (int64_t phase : phasesInUse())
        e.store(e.load(whole + (i * stride + phase), lanes),
                to + (phase * copyShape.back() + i), lanes);
    });
  }

  std::set<int64_t> phasesInUse() const {
    std::set<int64_t> phases;
    for (int64_t tap = 0; tap < window.taps.back(); ++tap)
      phases.insert(tap * window.dilations.back() % window.strides.back());
    return phases;
  }

  void fillLine(const Index &line, const Pointer &to, const SymInt &length) {
    auto pool = dyn_cast<PoolOp>(e.anchor);
    Value padding = toKey(
        e.constant(pool ? identityOf(pool.getCombiner(), elementTypeOf(source))
                        : scalarAttribute(type, 0)));
    // Whole vectors, which the line's elements may then overwrite in part.
    auto pad = [&](const SymInt &from, const SymInt &end) {
      SymInt first = floorDiv(from, native);
      e.loop(ceilDiv(end, native) - first, [&](const SymInt &i) {
        Lanes lanes = e.makeLanes(native, native);
        e.store(padding, to + ((first + i) * native + lanes.id), lanes);
      });
    };

    ArrayRef<SymInt> extents = spatialPart(shapeOf(source));
    Index position = window.inputIndex(corner, Index(window.rank()));
    SymInt start = position.pop_back_val();
    for (auto [coordinate, offset] :
         llvm::zip(position, ArrayRef(line).drop_front()))
      coordinate += offset;
    auto copyInside = [&] {
      for (auto [coordinate, extent] : llvm::zip(position, extents))
        coordinate = e.assume(coordinate, extent);
      SymInt before = min(max(-start, 0), length),
             end = max(min(extents.back() - start, length), before);
      pad(0, before);
      pad(end, length);
      SymInt channel = group * channels.inputs + line[0];
      e.vectors(end - before, native, [&](const SymInt &i, const Lanes &lanes) {
        Index from = join(image, position, start + before + i, channel);
        e.store(toKey(e.element(source, from, lanes)), to + (before + i),
                lanes);
      });
      return Emitter::Values();
    };
    if (Value isInside = e.holds(boundsOf(position, extents.drop_back())))
      e.branch(isInside, {}, copyInside,
               [&] { return pad(0, length), Emitter::Values(); });
    else
      copyInside();
  }

  /// The largest of some floats, or NaN, takes three instructions a tap. As
  /// integers that are ordered alike, with NaN last, they take one.
  bool comparesKeys() const {
    auto pool = dyn_cast<PoolOp>(e.anchor);
    return pool && pool.getCombiner() == Combiner::Max && type.isF32();
  }
  /// Reverses the order of the negative ones, and so undoes itself.
  Value mirrored(Value bits) {
    Value sign = e.create<arith::ShRSIOp>(bits, e.constantLike(bits, 31));
    return e.create<arith::XOrIOp>(
        bits, e.create<arith::AndIOp>(sign, e.constantLike(bits, INT32_MAX)));
  }
  Value toKey(Value x) {
    if (!comparesKeys())
      return x;
    Value bits = e.create<arith::BitcastOp>(widen(e.i32, widthOf(x)), x);
    return emitSelect(e, Real(e, x).isNaN(), e.constantLike(bits, INT32_MAX),
                      mirrored(bits));
  }
  Value fromKey(Value key) {
    return comparesKeys() ? e.create<arith::BitcastOp>(
                                widen(type, widthOf(key)), mirrored(key))
                          : key;
  }

  /// The outputs before `newOutput` are another block's too.
  void computeLine(const Index &line, const SymInt &output,
                   const SymInt &newOutput) {
    Index whole;
    for (auto [first, offset, extent] : llvm::zip(corner, line, results))
      whole.push_back(e.assume(first + offset, extent));
    e.vectors({corner.back(), patch.back()}, results.back(), width,
              [&](const SymInt &column, const Lanes &lanes) {
                // The copy has room for the lanes that are masked.
                Lanes all = e.makeLanes(lanes.width, lanes.width);
                SymInt first = lanes.inFirst(column);
                Index pixel = join(line, first - corner.back() + all.id);
                Emitter::Values values =
                    block > 1
                        ? sumBlock(pixel, output, all)
                        : Emitter::Values{combineTaps(pixel, output, all)};
                for (auto [number, value] : llvm::enumerate(values))
                  e.finishOverlapping(
                      Bound{output + number - newOutput, block}, fromKey(value),
                      join(image, whole, column,
                           group * channels.outputs + output + number),
                      lanes);
              });
  }

  Value loadTap(const Index &pixel, const SymInt &input, ArrayRef<SymInt> tap,
                const Lanes &lanes) {
    Index at{input};
    for (int64_t axis = 0; axis < window.rank(); ++axis)
      at.push_back(pixel[axis] * window.strides[axis] +
                   tap[axis] * window.dilations[axis]);
    SymInt column = at.pop_back_val(), stride = window.strides.back();
    at.append({mod(column, stride), floorDiv(column, stride)});
    return e.load(copy + linearize(at, copyShape), lanes);
  }

  Value weightAt(const SymInt &input, ArrayRef<SymInt> tap,
                 const SymInt &output) {
    return e.element(e.anchor->getOperand(1), join(tap, input, group, output),
                     {});
  }

  /// A conv's outputs from `first` on.
  Emitter::Values sumBlock(const Index &pixel, const SymInt &first,
                           const Lanes &lanes) {
    Value zero = e.zero(type, lanes.width);
    auto add = [&](const SymInt &input, const Index &tap,
                   Emitter::Values sums) {
      Value x = loadTap(pixel, input, tap, lanes);
      for (auto [number, sum] : llvm::enumerate(sums))
        sum = emitMultiplyAdd(e, x, weightAt(input, tap, first + number), sum);
      return sums;
    };
    // The longer loop goes inside.
    bool inputsLast = channels.inputs.typical() > window.taps.back();
    return e.loops(inputsLast ? join(window.tapShape(), channels.inputs)
                              : join(channels.inputs, window.tapShape()),
                   Emitter::Values(block, zero),
                   [&](Index tap, ValueRange sums) {
                     if (!inputsLast)
                       std::rotate(tap.begin(), tap.begin() + 1, tap.end());
                     SymInt input = tap.pop_back_val();
                     return add(input, tap, sums);
                   });
  }

  /// `pixel` is within the patch.
  Value combineTaps(const Index &pixel, const SymInt &output,
                    const Lanes &lanes) {
    auto pool = dyn_cast<PoolOp>(e.anchor);
    Combiner combiner = pool ? pool.getCombiner() : Combiner::Sum;
    // Also of the source's signedness.
    Type element = comparesKeys() ? e.i32 : elementTypeOf(source);
    // `total` may be null.
    auto add = [&](const SymInt &input, const Index &tap,
                   Value total) -> Value {
      Value x = loadTap(pixel, input, tap, lanes);
      if (pool)
        return total ? emitCombine(e, combiner, element, total, x) : x;
      Value weight = weightAt(input, tap, output);
      return total ? emitMultiplyAdd(e, x, weight, total) : Real(e, x) * weight;
    };
    // A short line of taps is written out, unless the sum must be cut into
    // runs.
    constexpr int64_t maxUnrolled = 7;
    Shape terms = join(channels.inputs, window.tapShape());
    bool unrolls = window.taps.back() <= maxUnrolled &&
                   provablyLessEqual(numElements(terms), maxSerialTerms);
    int64_t unrolled = unrolls ? window.taps.back() : 1;
    terms.back() = unrolls ? 1 : terms.back();
    // Each line starts afresh, so that it need not wait for the one before.
    auto addLine = [&](const Index &term, Value total) {
      Index tap(ArrayRef(term).drop_front());
      if (unrolled == 1)
        return add(term[0], tap, total);
      Value ofLine;
      for (int64_t i = 0; i < unrolled; ++i, tap.back() += 1)
        ofLine = add(term[0], tap, ofLine);
      return emitCombine(e, combiner, element, total, ofLine);
    };
    if (combiner == Combiner::Sum)
      return emitSum(e, type, terms, lanes.width, addLine);
    Value identity =
        e.spread(e.constant(identityOf(combiner, element)), lanes.width);
    return e.loops(terms, identity, [&](const Index &term, ValueRange total) {
      return Emitter::Values{addLine(term, total[0])};
    })[0];
  }

  TaskEmitter &e;
  Window window;
  Channels channels;
  Value source;
  Type type;
  int64_t width, native, block;
  Axes patch;
  ArrayRef<SymInt> results; // The extents of their image.
  Shape copyShape;
  Pointer copy;

  // Of this task.
  SymInt image, group;
  Index corner;
};

class Planar final : public TaskGenerator<PlanarChoices> {
public:
  StringRef name() const override { return "planar"; }

  static int64_t copyBytes(const Problem &problem, const Settings &settings) {
    return numElements(copyShapeOf(problem.anchor(), settings)).typical() *
           byteWidthOf(
               scalarTypeOf(elementTypeOf(problem.anchor()->getOperand(0))));
  }

  bool accepts(const Problem &problem) const override {
    return canRunAlongLines(problem.anchor()) &&
           allows(problem, {problem.target.lanes(), 1, 1, 1});
  }

  /// Where vectors of channels would be mostly empty, or gathered.
  bool isPreferred(const Problem &problem) const override {
    constexpr int64_t fewChannels = 8;
    Value source = problem.anchor()->getOperand(0);
    Index index = coordinatesOf(shapeOf(source));
    Channels channels(problem.anchor());
    if (!hasFewOutputs(problem.anchor()))
      return storesLines(problem.kernel);
    bool changesChannels =
        channels.groups != 1 && channels.inputs != channels.outputs;
    if (changesChannels || !loadsAreDense(source, index, index.back()))
      return true;
    return shapeOf(source).back().typical() < fewChannels &&
           (shapeOf(problem.anchor()->getResult(0)).back().typical() <
                fewChannels ||
            storesLines(problem.kernel));
  }

  static bool storesLines(KernelOp kernel) {
    Index index = coordinatesOf(shapeOf(domainOf(kernel)));
    SymInt offset = linearize(destinationOf(kernel, 0, index),
                              shapeOf(kernel.getResult(0)));
    return strideOf(offset, index.end()[-2]) == 1;
  }

  /// A block's sums are each one f32 sum.
  static Choice outputsChoice(Operation *anchor) {
    constexpr int64_t most = 12, maxTerms = 4 * maxSerialTerms;
    if (!provablyLessEqual(workPerElement(anchor), maxTerms))
      return {1};
    return Choice(
        axisRange(1, 1 + std::clamp<int64_t>(Channels(anchor).outputs.typical(),
                                             1, most)));
  }

  Space choices(const Problem &problem) const override {
    int64_t native = problem.target.lanes();
    return {.lanes = {native, 2 * native, 4 * native},
            .outputs = outputsChoice(problem.anchor()),
            .lines = cast<WindowedOp>(problem.anchor()).getWindow().rank() > 1
                         ? Choice::powersOfTwo(1, 64)
                         : Choice{1},
            .vectors = Choice::powersOfTwo(1, 64)};
  }

  bool allows(const Problem &problem, const Settings &settings) const override {
    return copyBytes(problem, settings) <= problem.target.l2Bytes / 2;
  }

  /// Even blocks, whose sums fit the registers beside a load and a weight.
  static int64_t blockFor(const Problem &problem, int64_t vectors) {
    int64_t outputs =
        std::max<int64_t>(Channels(problem.anchor()).outputs.typical(), 1);
    int64_t most =
        outputsChoice(problem.anchor())
            .atMost((problem.target.vectorRegisters - 2) / vectors - 1);
    return llvm::divideCeilSigned(outputs,
                                  llvm::divideCeilSigned(outputs, most));
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    Space space = choices(problem);
    ArrayRef<SymInt> image =
        spatialPart(shapeOf(problem.anchor()->getResult(0)));
    int64_t length = image.back().typical(), native = problem.target.lanes();
    // A wide vector hides the latency of the taps, if it is mostly full.
    int64_t lanes = 4 * native;
    while (lanes > native &&
           4 * llvm::alignTo(length, lanes) > 5 * llvm::alignTo(length, native))
      lanes /= 2;
    // Most loads straddle two cache lines, so several outputs should share
    // each.
    constexpr int64_t sharers = 4;
    if (lanes > 2 * native && blockFor(problem, lanes / native) <
                                  std::min(sharers, blockFor(problem, 2)))
      lanes = 2 * native;
    Settings settings{
        .lanes = lanes,
        .outputs = blockFor(problem, lanes / native),
        .lines = image.size() > 1
                     ? space.lines.atLeast(image.end()[-2].typical())
                     : 1,
        .vectors =
            space.vectors.atLeast(llvm::divideCeilSigned(length, lanes))};
    // The copy should stay in L1, while its rim is a small part of it.
    constexpr int64_t fewLines = 8, shortLine = 128;
    while (copyBytes(problem, settings) > problem.target.l1Bytes * 2 / 3 &&
           (settings.lines > fewLines || lanes * settings.vectors > shortLine))
      (settings.lines > fewLines ? settings.lines : settings.vectors) /= 2;
    while (!allows(problem, settings)) {
      if (settings.lines > 1)
        settings.lines /= 2;
      else if (settings.vectors > 1)
        settings.vectors /= 2;
      else
        settings.lanes /= 2;
    }
    return {settings};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    PlanarEmitter(e, settings, target.lanes()).emit();
  }
};

} // namespace

const Generator &planar() { return generatorOf<Planar>(); }

} // namespace kerf::cpu
