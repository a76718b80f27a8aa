// A loop over the result, with the anchor as inner loops. With one lane this is
// the plain generator. With more it is the one for elementwise kernels, pools,
// depthwise convs and reductions over outer axes; a vector of several registers
// is their register tile.

#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/ParallelLoops.h"
#include "codegen/emit/Serial.h"

namespace kerf::cpu {
namespace {

class Loops final : public TaskGenerator {
  StringRef name() const override { return "loops"; }
  bool accepts(const Problem &) const override { return true; }

  SmallVector<Choice> choices(const Problem &problem) const override {
    Choice lanes{"lanes", {1}};
    for (int64_t width = 4;
         width <= 4 * problem.target.lanes() && canVectorize(problem.anchor());
         width *= 2)
      lanes.values.push_back(width);
    return {lanes, grainChoice()};
  }

  SmallVector<Schedule> suggest(const Problem &problem) const override {
    Choice choice = choices(problem).front();
    int64_t native = problem.target.lanes();
    int64_t run = ParallelLoops(problem.kernel, native).shape.back().typical();
    // Inner loops need several registers to hide their latency. Take the widest
    // vector that leaves no remainder.
    int64_t lanes = problem.anchor() ? 4 * native : native;
    while (lanes > native && run % lanes != 0)
      lanes /= 2;
    lanes = choice.atMost(std::min(lanes, run));
    return {{"loops", {{"lanes", lanes}, {"grain", defaultGrain}}}};
  }

  void emit(TaskEmitter &e, const Schedule &schedule,
            const Target &) const override {
    ParallelLoops nest(e.kernel, schedule["lanes"]);
    SymInt work = workPerElement(e.anchor);
    if (isa_and_present<SoftmaxOp, NormOp>(e.anchor))
      work *= numElements(
          select(shapeOf(e.anchor->getResult(0)), reducedAxes(e.anchor)));
    if (std::optional<int64_t> axis = serialAxis(e.anchor))
      work *= shapeOf(e.anchor->getOperand(0))[*axis];

    Partition tasks(e, nest.shape,
                    schedule["grain"] / std::max<int64_t>(work.typical(), 1),
                    schedule["lanes"]);
    tasks.forEach(
        [&](const Index &i, const Lanes &lanes) { nest.emit(e, i, lanes); });
  }
};

} // namespace

const Generator &loops() {
  static const Loops generator;
  return generator;
}

Schedule scalarLoops() {
  return {"loops", {{"lanes", 1}, {"grain", defaultGrain}}};
}

} // namespace kerf::cpu
