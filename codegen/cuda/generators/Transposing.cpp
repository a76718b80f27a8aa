// Kernels that read runs of memory along some axes and write them along others.
// A block passes a square through shared memory, so both sides move whole
// sectors.

#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/ParallelLoops.h"

namespace kerf::cuda {
namespace {

template <typename T> struct SquareChoices {
  T side, block;

  void forEach(auto visit) {
    visit("side", side);
    visit("block", block);
  }
};

/// A kernel's domain as a batch of matrices, whose loads run down the rows.
struct Matrices {
  /// None unless both sides fill a good part of a square.
  static std::optional<Matrices> of(KernelOp kernel) {
    constexpr int64_t minSide = 8;
    Value domain = domainOf(kernel);
    ArrayRef<SymInt> shape = shapeOf(domain);
    Index index = coordinatesOf(shape);
    if (kernel.getAnchor() || kernel.getNumResults() > 1 || shape.empty() ||
        kernel.getTies() || !kernel.getOps<StretchOp>().empty() ||
        loadsAreDense(domain, index, index.back()))
      return std::nullopt;
    // The rows are as many neighbouring axes as the loads run on through.
    for (size_t first = 0; first < shape.size(); ++first) {
      for (size_t end = shape.size() - 1; end > first; --end) {
        Matrices found{Shape(shape.take_front(first)),
                       Shape(shape.slice(first, end - first)),
                       Shape(shape.drop_front(end))};
        Index at =
            coordinatesOf(join(found.batch, found.rows(), found.columns()));
        const SymInt &row = at.end()[-2];
        if (std::min(found.rows().typical(), found.columns().typical()) >=
                minSide &&
            loadsAreDense(
                domain,
                found.indexOf(ArrayRef(at).drop_back(2), row, at.back()), row))
          return found;
      }
    }
    return std::nullopt;
  }

  SymInt rows() const { return numElements(down); }
  SymInt columns() const { return numElements(across); }
  Index indexOf(ArrayRef<SymInt> which, const SymInt &row,
                const SymInt &column) const {
    return join(which, delinearize(row, down), delinearize(column, across));
  }

  Shape batch, down, across;
};

class Transposing final : public BlockGenerator<SquareChoices> {
public:
  StringRef name() const override { return "transposing"; }
  bool accepts(const Problem &problem) const override {
    return Matrices::of(problem.kernel).has_value();
  }
  Space choices(const Problem &) const override {
    return {{32, 64}, Choice::powersOfTwo(64, 512)};
  }
  SmallVector<Settings> suggest(const Problem &) const override {
    return {{.side = 32, .block = 256}};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &) const override {
    Matrices all = *Matrices::of(e.kernel);
    Value domain = domainOf(e.kernel);
    int64_t side = settings.side;
    SymInt rows = all.rows(), columns = all.columns();
    Index batch = e.beginBlocks(
        join(all.batch, ceilDiv(rows, side), ceilDiv(columns, side)),
        settings.block);
    SymInt left = batch.pop_back_val() * side,
           top = batch.pop_back_val() * side;
    // With one more element in each of its lines, a column is in all banks.
    Pointer square = e.allocateShared(scalarTypeOf(elementTypeOf(domain)),
                                      side * (side + 1));
    auto forEachElement = [&](bool runsDown,
                              function_ref<void(Index, Pointer)> visit) {
      e.distribute({side, side}, [&](const Index &i) {
        SymInt row = i[runsDown], column = i[!runsDown];
        e.when(e.holds({{top + row, rows}, {left + column, columns}}), [&] {
          visit(all.indexOf(batch, e.assume(top + row, rows),
                            e.assume(left + column, columns)),
                square + row * (side + 1) + column);
        });
      });
    };
    e.awaitPredecessor();
    forEachElement(true, [&](const Index &index, const Pointer &cell) {
      e.store(e.element(domain, index, {}), cell);
    });
    e.barrier();
    forEachElement(false, [&](const Index &index, const Pointer &cell) {
      e.storeResult(e.load(cell), index, {});
    });
  }
};

} // namespace

const Generator &transposing() { return generatorOf<Transposing>(); }

} // namespace kerf::cuda
