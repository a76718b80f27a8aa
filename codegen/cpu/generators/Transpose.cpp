// Kernels that read runs of memory along one axis and write them along another.
// A square of vectors is transposed in registers, so both sides move whole
// ones.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/Transposition.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/ParallelLoops.h"

namespace kerf::cpu {
namespace {

constexpr int64_t minExtent = 8; // Of a square that is mostly full.

/// The axis that the kernel's loads run along, if that is not its last.
std::optional<int64_t> axisOfLoads(KernelOp kernel) {
  ArrayRef<SymInt> shape = shapeOf(domainOf(kernel));
  Index index = coordinatesOf(shape);
  if (kernel.getAnchor() || kernel.getNumResults() > 1 || hasTallies(kernel) ||
      shape.empty() || loadsAreDense(domainOf(kernel), index, index.back()))
    return std::nullopt;
  for (int64_t axis = std::ssize(shape) - 1; axis-- > 0;)
    if (likelyLength(shape[axis]) >= minExtent &&
        loadsAreDense(domainOf(kernel), index, index[axis]))
      return axis;
  return std::nullopt;
}

/// The last axes, that its stores run along: enough of those after `axis` to
/// fill most vectors.
ArrayRef<SymInt> axesOfStores(KernelOp kernel, int64_t axis) {
  ArrayRef<SymInt> after = shapeOf(domainOf(kernel)).drop_front(axis + 1);
  size_t count = 1;
  while (count < after.size() && !partOf(kernel.getResult(0)) &&
         likelyLength(numElements(after.take_back(count))) < minExtent)
    ++count;
  return after.take_back(count);
}

class Transpose final : public TaskGenerator<VectorChoices> {
public:
  StringRef name() const override { return "transpose"; }
  bool accepts(const Problem &problem) const override {
    std::optional<int64_t> axis = axisOfLoads(problem.kernel);
    return axis &&
           likelyLength(numElements(axesOfStores(problem.kernel, *axis))) >=
               minExtent;
  }

  Space choices(const Problem &problem) const override {
    return {Choice::powersOfTwo(4, problem.target.lanes()), grainChoice()};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    // Sixteen lines a power of two apart would not fit in one set of L1.
    constexpr int64_t lanes = 8;
    return {
        {.lanes = choices(problem).lanes.atMost(lanes), .grain = defaultGrain}};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &) const override {
    int64_t axis = *axisOfLoads(e.kernel), lanes = settings.lanes;
    Value domain = domainOf(e.kernel);
    ArrayRef<SymInt> shape = shapeOf(domain),
                     last = axesOfStores(e.kernel, axis);
    SymInt columns = numElements(last);
    // A strip reads whole cache lines, and writes as many runs.
    constexpr int64_t strip = 16;
    Partition tasks(
        e,
        join(shape.take_front(axis), ceilDiv(shape[axis], strip),
             shape.drop_front(axis + 1).drop_back(last.size())),
        settings.grain / std::max<int64_t>(strip * columns.typical(), 1), 1);
    tasks.forEach([&](const Index &point, const Lanes &) {
      auto indexOf = [&](const SymInt &row, const SymInt &column) {
        Index index = join(point, delinearize(column, last));
        index[axis] = row;
        return index;
      };
      emitTransposition(
          e, {point[axis] * strip, strip}, shape[axis],
          {0, roundUp(columns, lanes)}, columns, lanes,
          [&](const SymInt &row, const SymInt &column, const Lanes &these) {
            return e.element(domain, indexOf(row, column), these);
          },
          [&](Value value, const SymInt &row, const SymInt &column,
              const Lanes &these) {
            e.storeResult(value, indexOf(row, column), these);
          });
    });
  }
};

} // namespace

const Generator &transpose() { return generatorOf<Transpose>(); }

} // namespace kerf::cpu
