// A conv of up to four channels, and the pool that follows it. Each block has a
// tile of the pool's pixels:
//
// 1. It copies the whole filter, and the patch of the image that the tile
//    needs, to shared memory. What comes before the conv is done on the way.
// 2. Each warp takes 32 of the conv's pixels. Their windows are read straight
//    from the patch.
// 3. The sums pass through shared memory to the pool.

#include "codegen/cuda/WarpProduct.h"
#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/Anchors.h"

namespace kerf::cuda {
namespace {

template <typename T> struct StemChoices {
  T height, width; // Of a tile.

  void forEach(auto visit) {
    visit("height", height);
    visit("width", width);
  }
};

constexpr int64_t stemChannels = 4, warpPixels = 32;

/// The extents of what a `window` reads for a tile of `extents`.
Shape reachOf(const Window &window, ArrayRef<SymInt> extents) {
  return {(extents[0] - 1) * window.strides[0] + window.span(0),
          (extents[1] - 1) * window.strides[1] + window.span(1)};
}

struct StemTile {
  StemTile(KernelOp kernel, const StemChoices<int64_t> &settings,
           const Target &target)
      : conv(innerConvOf(kernel)), pool(cast<PoolOp>(kernel.getAnchor())),
        core(*coreFor(conv, target)), pooled{settings.height, settings.width},
        convolved(reachOf(pool.getWindow(), pooled)),
        patch(reachOf(conv.getWindow(), convolved)),
        taps(llvm::product_of(conv.getWindow().taps)),
        depth(llvm::alignTo(taps * stemChannels, core.step())),
        columns(std::max<int64_t>(
            llvm::PowerOf2Ceil(shapeOf(conv).back().constantTerm()),
            WarpProduct::granule)),
        warps(ceilDiv(numElements(convolved), warpPixels).constantTerm()) {}

  int64_t sharedBytes() const {
    constexpr int64_t slack = 128;
    int64_t operands =
        depth * columns + numElements(patch).constantTerm() * stemChannels;
    return std::max(operands * byteWidthOf(core.element) + slack,
                    warps * warpPixels * columns * 4);
  }

  ConvOp conv;
  PoolOp pool;
  Core core;
  Shape pooled, convolved, patch;
  int64_t taps, depth, columns, warps;
};

class StemEmitter : StemTile {
public:
  StemEmitter(BlockEmitter &e, const StemTile &tile) : StemTile(tile), e(e) {
    ArrayRef<SymInt> shape = shapeOf(pool);
    Index point = e.beginBlocks(
        {shape[0], ceilDiv(shape[1], pooled[0]), ceilDiv(shape[2], pooled[1])},
        warps * warpSize);
    image = point[0];
    corner = {point[1] * pooled[0], point[2] * pooled[1]};
    convCorner = pool.getWindow().inputIndex(corner, Index(2));
  }

  void emit() {
    WarpProduct warp(e, core, RhsLayout::DepthByColumns,
                     {floorDiv(e.thread, warpSize) * warpPixels, warpPixels},
                     {0, columns});
    SharedTile filter = warp.allocateRhs(depth, columns, 1);
    Pointer pixels = e.allocateShared(
        core.element, numElements(patch).constantTerm() * stemChannels);
    auto weight = dyn_cast<BlockArgument>(conv.getFilter());
    bool isEarly = weight && e.isConstant(weight);
    if (isEarly)
      copyFilter(filter);
    e.awaitPredecessor();
    if (!isEarly)
      copyFilter(filter);
    copyPatch(pixels);
    e.awaitCopies(0);
    e.barrier();

    Emitter::Values sums =
        e.loop(depth / core.step(), warp.zeros(),
               [&](const SymInt &step, ValueRange so) {
                 SymInt k = step * core.step();
                 Emitter::Values lhs =
                     warp.gatherLhs(k, taps * stemChannels,
                                    [&](const SymInt &row, const SymInt &at) {
                                      return pixels + offsetInPatch(row, at);
                                    });
                 return warp.multiply(lhs, warp.loadRhs(filter, k), so);
               });
    e.barrier();

    e.releaseShared();
    SharedTile result = warp.allocateSums(warps * warpPixels, columns);
    warp.store(sums, result);
    e.barrier();
    poolFrom(result);
  }

private:
  void copyFilter(const SharedTile &tile) {
    Value filter = conv.getFilter();
    copyTile(
        e, filter,
        [&](const SymInt &k, const SymInt &column) {
          Index index = join(delinearize(floorDiv(k, stemChannels),
                                         conv.getWindow().tapShape()),
                             mod(k, stemChannels), 0, column);
          return Product::Element{index, boundsOf(index, shapeOf(filter))};
        },
        tile);
    e.commitCopies();
  }

  void copyPatch(const Pointer &pixels) {
    Index first = conv.getWindow().inputIndex(convCorner, Index(2));
    Value source = conv.getSource();
    e.distribute(patch, [&](const Index &at) {
      Emitter::Values channels;
      for (int64_t channel = 0; channel < stemChannels; ++channel) {
        Index index{image, first[0] + at[0], first[1] + at[1], channel};
        channels.push_back(e.guarded(
            boundsOf(index, shapeOf(source)), {}, e.f32,
            [&](const Lanes &) { return e.element(source, index, {}); },
            [&](const Lanes &) {
              return e.constant(scalarAttribute(e.f32, 0));
            }));
      }
      Lanes lanes = e.makeLanes(stemChannels, stemChannels);
      e.store(e.vectorOf(channels),
              pixels + linearize(at, patch) * stemChannels + lanes.id, lanes);
    });
  }

  /// Of depth `k` of the conv's pixel `row`; or of its last pixel, beyond that.
  SymInt offsetInPatch(const SymInt &row, const SymInt &k) const {
    const Window window = ConvOp(conv).getWindow();
    Index at = delinearize(min(row, numElements(convolved) - 1), convolved),
          tap = delinearize(floorDiv(k, stemChannels), window.tapShape());
    for (int64_t axis : {0, 1})
      at[axis] = at[axis] * window.strides[axis] + tap[axis];
    return linearize(at, patch) * stemChannels + mod(k, stemChannels);
  }

  void poolFrom(const SharedTile &sums) {
    Window window = pool.getWindow();
    Type type = elementTypeOf(pool);
    ArrayRef<SymInt> shape = shapeOf(pool);
    int64_t width = alignmentOf(shape[3], fullLanes(e.kernel));
    auto poolVector = [&](const Index &at) {
      Lanes lanes = e.makeLanes(width, width);
      SymInt channel = at[2] * width + lanes.id;
      auto tapAt = [&](const Index &tap) {
        Index near{at[0] * window.strides[0] + tap[0],
                   at[1] * window.strides[1] + tap[1]},
            position{convCorner[0] + near[0], convCorner[1] + near[1]};
        return e.guarded(
            boundsOf(position, shapeOf(conv).slice(1, 2)), lanes, e.f32,
            [&](const Lanes &) {
              e.supplied[conv] = loadSums(
                  e, sums, {linearize(near, convolved), at[2] * width}, width);
              return e.element(pool.getSource(), join(image, position, channel),
                               lanes);
            },
            [&](const Lanes &) {
              return e.constant(identityOf(pool.getCombiner(), type));
            });
      };
      e.finish(emitReduction(e, pool.getCombiner(), type, window.tapShape(),
                             lanes, tapAt),
               {image, e.assume(corner[0] + at[0], shape[1]),
                e.assume(corner[1] + at[1], shape[2]), channel},
               lanes);
    };
    e.distribute(join(pooled, floorDiv(shape[3], width)), [&](const Index &at) {
      e.when(e.holds({{corner[0] + at[0], shape[1]},
                      {corner[1] + at[1], shape[2]}}),
             [&] { poolVector(at); });
    });
  }

  BlockEmitter &e;
  SymInt image;
  Index corner, convCorner; // Of the tile, and of the conv's pixels behind it.
};

class Stem final : public BlockGenerator<StemChoices> {
public:
  StringRef name() const override { return "stem"; }
  bool accepts(const Problem &problem) const override {
    return innerConvOf(problem.kernel);
  }
  Space choices(const Problem &) const override {
    return {Choice::powersOfTwo(1, 16), Choice::powersOfTwo(1, 16)};
  }

  static bool fitsIn(int64_t sharedBytes, const Problem &problem,
                     const Settings &settings) {
    constexpr int64_t maxWarps = 8;
    StemTile tile(problem.kernel, settings, problem.target);
    return tile.warps <= maxWarps && tile.sharedBytes() <= sharedBytes;
  }
  bool allows(const Problem &problem, const Settings &settings) const override {
    return fitsIn(problem.target.gpu->sharedBytes, problem, settings);
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    // Neighbouring tiles each compute the conv's pixels at their border, which
    // at this size is a fifth more.
    Settings settings{.height = 4, .width = 8};
    // If such tiles leave multiprocessors idle, lines of pixels are faster.
    ArrayRef<SymInt> shape = shapeOf(problem.anchor()->getResult(0));
    if ((shape[0] * ceilDiv(shape[1], settings.height) *
         ceilDiv(shape[2], settings.width))
            .typical() < problem.target.gpu->multiprocessors)
      settings.height = 1;
    while (!fitsIn(Gpu::portableSharedBytes, problem, settings))
      (settings.width > settings.height ? settings.width : settings.height) /=
          2;
    return {settings};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &target) const override {
    StemEmitter(e, StemTile(e.kernel, settings, target)).emit();
  }
};

} // namespace

const Generator &stem() { return generatorOf<Stem>(); }

} // namespace kerf::cuda
