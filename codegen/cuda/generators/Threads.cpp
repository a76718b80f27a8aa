// A thread for each point of the kernel. With one lane this is the plain
// generator. With more, neighbouring threads move neighbouring chunks, which
// suits elementwise kernels, pools and depthwise convs.

#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/ParallelLoops.h"

namespace kerf::cuda {
namespace {

template <typename T> struct ThreadChoices {
  T lanes, block;

  void forEach(auto visit) {
    visit("lanes", lanes);
    visit("block", block);
  }
};

constexpr int64_t defaultBlock = 128;

class Threads final : public BlockGenerator<ThreadChoices> {
public:
  StringRef name() const override { return "threads"; }
  bool accepts(const Problem &) const override { return true; }

  Space choices(const Problem &problem) const override {
    return {Choice::powersOfTwo(
                1, hasTrait<BranchesOnData>(problem.anchor()) ? 1 : 16),
            Choice::powersOfTwo(32, 512)};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    int64_t lanes =
        hasTrait<Serial>(problem.anchor()) ? 1 : fullLanes(problem.kernel);
    Shape shape = ParallelLoops(problem.kernel, lanes).shape;
    // Rows that end within a vector would misalign those after them.
    if (numElements(ArrayRef(shape).drop_back()) != 1)
      lanes = alignmentOf(shape.back(), lanes);
    while (lanes > 1 && lanes > shape.back().typical())
      lanes /= 2;
    return {{.lanes = lanes, .block = defaultBlock}};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &) const override {
    int64_t width = settings.lanes, block = settings.block;
    ParallelLoops nest(e.kernel, width);
    SymInt run = nest.shape.back();
    Shape vectors = join(ArrayRef(nest.shape).drop_back(), ceilDiv(run, width));
    SymInt count = numElements(vectors);
    SymInt number = e.beginBlocks(ceilDiv(count, block), block)[0] * block;
    number += e.thread;
    e.awaitPredecessor();
    e.whenLess(number, count, [&] {
      Index point = delinearize(e.assume(number, count), vectors);
      SymInt first = e.assume(point.pop_back_val(), vectors.back()) * width;
      e.vectors({first, width}, run, width,
                [&](const SymInt &i, const Lanes &lanes) {
                  nest.emit(e, join(point, i), lanes);
                });
    });
  }
};

} // namespace

const Generator &threads() { return generatorOf<Threads>(); }

Schedule scalarThreads() {
  return {"threads", {{"lanes", 1}, {"block", defaultBlock}}};
}

} // namespace kerf::cuda
