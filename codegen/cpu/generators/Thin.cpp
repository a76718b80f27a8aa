// Products with too few rows or columns for a tile. They read their large
// operand once, as it lies in memory, and pack nothing that is not constant.
//
// If the depth runs along memory on both sides, so do the vectors, and each
// result adds up their lanes. Otherwise the vectors run along the columns, and
// a few lines of rhs at a time are added to a row of totals.

#include "codegen/cpu/Partition.h"
#include "codegen/cpu/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/ParallelLoops.h"
#include "codegen/emit/Product.h"
#include "codegen/emit/Sums.h"

namespace kerf::cpu {
namespace {

template <typename T> struct ThinChoices {
  T along; // Whether vectors run along the depth.
  T lanes, grain;

  void forEach(auto visit) {
    visit("along", along);
    visit("lanes", lanes);
    visit("grain", grain);
  }
};

/// More would be worth a tile.
constexpr int64_t fewRows = 2, fewColumns = 4;

void emitDotProducts(TaskEmitter &e, const ThinChoices<int64_t> &settings) {
  Product product(e.anchor);
  Type type = scalarTypeOf(elementTypeOf(product.lhs));
  int64_t width = settings.lanes;
  // The few are innermost, so that they share a line of the large operand.
  bool swaps = product.rows.typical() < product.columns.typical();
  Partition tasks(
      e,
      swaps ? join(product.batch, product.columns, product.rows)
            : join(product.batch, product.rows, product.columns),
      settings.grain / std::max<int64_t>(product.wholeDepth().typical(), 1), 1);
  tasks.forEach([&](Index batch, const Lanes &) {
    SymInt column = batch.pop_back_val(), row = batch.pop_back_val();
    if (swaps)
      std::swap(row, column);
    for (const SymInt &coordinate : product.resultAt(batch, row, column))
      e.precompute(coordinate);
    auto sumOf = [&](const SymInt &segment) {
      return emitRowReduction(
          e, Combiner::Sum, type, product.depth, width,
          [&](const SymInt &k, const Lanes &lanes) -> Value {
            Product::Element lhs = product.lhsAt(batch, row, segment, k);
            Real left(e, e.guarded(
                             lhs.bounds, lanes, type,
                             [&](const Lanes &in) {
                               return e.element(product.lhs, lhs.index, in);
                             },
                             [&](const Lanes &) { return e.zero(type); }));
            return left * e.element(product.rhs,
                                    product.rhsAt(batch, segment, k, column),
                                    lanes);
          });
    };
    Value sums =
        product.segments == 1
            ? sumOf(0)
            : emitReduction(e, Combiner::Sum, type, SymInt(product.segments),
                            {width},
                            [&](const Index &i) { return sumOf(i[0]); });
    e.finish(emitCombineLanes(e, Combiner::Sum, type, sums),
             product.resultAt(batch, row, column), {});
  });
}

void emitSumOfLines(TaskEmitter &e, const ThinChoices<int64_t> &settings,
                    const Target &target) {
  // As many streams as a CPU prefetches well, each of up to some pages.
  constexpr int64_t lines = 8, maxColumns = 2048;
  Product product(e.anchor);
  Type type = scalarTypeOf(elementTypeOf(product.lhs));
  int64_t width = settings.lanes;
  int64_t wanted = std::clamp<int64_t>(product.columns.typical(), 1, INT32_MAX),
          parts = std::max(
              llvm::divideCeilSigned(wanted, maxColumns),
              std::min(target.threads,
                       wanted * product.depth.typical() / settings.grain));
  auto size =
      int64_t(llvm::alignTo(llvm::divideCeilSigned(wanted, parts), width));
  Index batch = e.beginTasks(
      join(product.batch, ceilDiv(product.columns, size), product.rows));
  SymInt row = batch.pop_back_val(), first = batch.pop_back_val() * size;

  Pointer totals = e.allocate(e.builder.getF64Type(), size);
  auto forEachVector =
      [&](function_ref<void(const SymInt &, const Pointer &, const Lanes &)>
              body) {
        e.vectors({first, size}, product.columns, width,
                  [&](const SymInt &column, const Lanes &lanes) {
                    body(column, totals + (column - first), lanes);
                  });
      };
  forEachVector([&](const SymInt &, const Pointer &total, const Lanes &lanes) {
    e.store(e.constant(e.builder.getF64FloatAttr(0)), total, lanes);
  });
  e.loop(ceilDiv(product.depth, lines), [&](const SymInt &run) {
    forEachVector([&](const SymInt &column, const Pointer &total,
                      const Lanes &lanes) {
      Value sum = emitSum(
          e, type, min(product.depth - run * lines, lines), lanes.width,
          [&](const Index &i, Value before) {
            SymInt k = e.assume(run * lines + i[0], product.depth);
            return emitMultiplyAdd(
                e, e.element(product.lhs, join(batch, row, k), {}),
                e.element(product.rhs, join(batch, k, column), lanes), before);
          });
      e.store(Real(e, e.load(total, lanes)) +
                  (type.isF32() ? toDouble(e, sum) : sum),
              total, lanes);
    });
  });
  forEachVector(
      [&](const SymInt &column, const Pointer &total, const Lanes &lanes) {
        Value sum = e.load(total, lanes);
        e.finish(type.isF32() ? roundTotal(e, sum) : sum,
                 join(batch, row, column), lanes);
      });
}

class Thin final : public TaskGenerator<ThinChoices> {
public:
  StringRef name() const override { return "thin"; }

  static bool hasFewColumns(const Product &product) {
    return provablyLessEqual(product.columns, fewColumns);
  }

  /// A constant of few columns is packed so that it does, and so is any such
  /// filter, as many pixels read it. One of many is better packed for a tile.
  static bool packs(const Problem &problem) {
    return problem.mayPack &&
           (problem.weight == WeightKind::Stored ||
            (problem.weight == WeightKind::Given &&
             isa<ConvOp>(problem.anchor()))) &&
           hasFewColumns(Product(problem.anchor()));
  }

  /// Whether `tensor` lies along its axis so many `fromEnd`.
  static bool liesAlong(Value tensor, size_t fromEnd) {
    Index index = coordinatesOf(shapeOf(tensor));
    return loadsAreDense(tensor, index, index[index.size() - fromEnd]);
  }

  /// The ways that its vectors can run; the last is the better.
  static Choice directions(const Problem &problem) {
    Product product(problem.anchor());
    bool isMatmul = isa<MatmulOp>(problem.anchor());
    int64_t lanes = problem.target.lanes();
    Choice along;
    if (isMatmul && product.rows.typical() <= fewRows &&
        product.columns.typical() >= lanes && liesAlong(product.rhs, 1))
      along.values.push_back(0);
    if ((hasFewColumns(product) || product.rows.typical() <= fewRows) &&
        product.depth.typical() >= lanes && liesAlong(product.lhs, 1) &&
        (packs(problem) || liesAlong(product.rhs, isMatmul ? 2 : 3)))
      along.values.push_back(1);
    return along;
  }

  bool accepts(const Problem &problem) const override {
    return isa_and_present<ProductOp>(problem.anchor()) &&
           elementTypeOf(problem.anchor()->getOperand(0)).isFloat() &&
           !directions(problem).values.empty();
  }

  /// Rows that are only typically few may yet come in numbers.
  bool isPreferred(const Problem &problem) const override {
    Product product(problem.anchor());
    // A tile takes a vector of columns at once, and has no lanes to add up.
    bool isDeep = product.rows.typical() <= fewRows ||
                  product.depth.typical() >=
                      product.columns.typical() * problem.target.lanes();
    return (hasFewColumns(product) && isDeep) ||
           (problem.weight == WeightKind::Given &&
            provablyLessEqual(product.rows, fewRows));
  }

  Space choices(const Problem &problem) const override {
    int64_t native = problem.target.lanes();
    return {
        directions(problem), {native, 2 * native, 4 * native}, grainChoice()};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    Product product(problem.anchor());
    int64_t along = directions(problem).values.back();
    return {{.along = along,
             .lanes = lanesToHideLatency(
                 along ? product.depth : product.columns, problem.target),
             .grain = 4 * defaultGrain}};
  }

  Packing packingFor(const Problem &problem, const Settings &) const override {
    return {packs(problem)};
  }

  void emit(TaskEmitter &e, const Settings &settings,
            const Target &target) const override {
    settings.along ? emitDotProducts(e, settings)
                   : emitSumOfLines(e, settings, target);
  }
};

} // namespace

const Generator &thin() { return generatorOf<Thin>(); }

} // namespace kerf::cpu
