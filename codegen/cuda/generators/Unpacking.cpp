// Products of a few rows by a `kerf.unpack`, which take as long as it takes to
// read the codes. A thread loads the words of four columns at once, and the
// threads of a block share out the depth.

#include "codegen/cuda/Team.h"
#include "codegen/cuda/generators/Generators.h"
#include "codegen/emit/Anchors.h"
#include "codegen/emit/Product.h"
#include "ir/Constants.h"

namespace kerf::cuda {
namespace {

template <typename T> struct UnpackingChoices {
  T columns, block; // The former are of a block.

  void forEach(auto visit) {
    visit("columns", columns);
    visit("block", block);
  }
};

constexpr int64_t wordsAtOnce = chunkBytes / sizeof(int32_t);

/// Null unless each product's right-hand side is just that.
UnpackOp codesOf(Operation *anchor) {
  if (!isa_and_present<MatmulOp>(anchor))
    return nullptr;
  Value rhs = anchor->getOperand(1);
  Index own = coordinatesOf(shapeOf(rhs)), index = own;
  while (true) {
    Operation *op = rhs.getDefiningOp();
    if (isa_and_present<MovementOp>(op))
      index = sourceIndex(op, index);
    else if (beforeNarrowing(rhs) == rhs)
      break;
    rhs = op->getOperand(0);
  }
  auto codes = rhs.getDefiningOp<UnpackOp>();
  return codes && ArrayRef(index) == ArrayRef(own).take_back(2) &&
                 codes.getBlock() % codes.getCodesPerWord() == 0
             ? codes
             : nullptr;
}

class UnpackingEmitter {
public:
  explicit UnpackingEmitter(BlockEmitter &e)
      : e(e), product(e.anchor), codes(codesOf(e.anchor)),
        perWord(codes.getCodesPerWord()) {}

  void emit(const UnpackingChoices<int64_t> &settings) {
    // The rows come last, so that those of some columns share the cache.
    batch = e.beginBlocks(join(product.batch,
                               ceilDiv(product.columns, settings.columns),
                               product.rows),
                          settings.block);
    row = batch.pop_back_val();
    int64_t across = settings.columns / wordsAtOnce;
    Team team(e, settings.block / across, across);
    first = (batch.pop_back_val() * across + team.number) * wordsAtOnce;
    lanes = e.makeLanes(wordsAtOnce, wordsAtOnce);
    e.awaitPredecessor();
    SymInt words = ceilDiv(product.depth, perWord);
    Value sums = team.combine(
        Combiner::Sum, e.f32,
        emitReduction(e, Combiner::Sum, e.f32,
                      ceilDiv(words - team.member, team.size), lanes,
                      [&](const Index &turn) {
                        return multiplyWord(
                            e.assume(turn[0] * team.size + team.member, words));
                      }));
    for (auto [lane, sum] : llvm::enumerate(e.lanesOf(sums))) {
      SymInt column = first + int64_t(lane);
      e.when(e.holds({{team.member, 1}, {column, product.columns}}), [&] {
        e.finish(
            sum,
            product.resultAt(batch, row, e.assume(column, product.columns)),
            {});
      });
    }
  }

private:
  /// Of the words, the scales or the zero points, which have whole strips.
  Index inStrip(const SymInt &line) const {
    return {floorDiv(first, UnpackOp::width), line,
            mod(first, UnpackOp::width) + lanes.id};
  }

  Emitter::Values lhsOf(const SymInt &word) {
    Lanes depth = e.makeLanes(perWord, perWord);
    SymInt k = word * perWord + depth.id;
    return e.lanesOf(
        e.spread(e.guarded(
                     Bound{k, product.depth}, depth, e.f32,
                     [&](const Lanes &in) {
                       return e.element(product.lhs, join(batch, row, k), in);
                     },
                     [&](const Lanes &) {
                       return e.constant(scalarAttribute(e.f32, 0));
                     }),
                 perWord));
  }

  /// `x` times code number `i` of each word, plus `sums`. A GPU converts
  /// integers slowly, so the code is put where it is in the bits of 2^23.
  Value addTerm(Value words, int64_t i, Real x, Value sums) {
    constexpr double twoToThe23 = 1 << 23, itsBits = 0x4b000000;
    int64_t bits = int64_t(codes.getBits()), start = i * bits,
            kept = codes.getLevels() ? 0 : start % 16;
    Value shifted = e.create<arith::ShRUIOp>(
        words, e.constantLike(words, double(start - kept)));
    if (codes.getLevels())
      return emitMultiplyAdd(e, x, emitLevel(e, codes, shifted), sums);
    Value field = e.create<arith::AndIOp>(
        shifted, e.constantLike(words, double(((1 << bits) - 1) << kept)));
    Real raised(
        e, e.create<arith::BitcastOp>(
               sums.getType(),
               e.create<arith::OrIOp>(field, e.constantLike(words, itsBits))));
    return emitMultiplyAdd(e, x * std::ldexp(1.0, -int(kept)),
                           raised + -twoToThe23, sums);
  }

  Value multiplyWord(const SymInt &word) {
    Value words = e.spread(e.element(codes.getWords(), inStrip(word), lanes),
                           lanes.width),
          sums = e.spread(e.constant(scalarAttribute(e.f32, 0)), lanes.width),
          total;
    for (auto [i, x] : llvm::enumerate(lhsOf(word))) {
      sums = addTerm(words, int64_t(i), {e, x}, sums);
      total = e.combine<arith::AddFOp>(total, x);
    }
    Index block = inStrip(floorDiv(word, int64_t(codes.getBlock()) / perWord));
    Real zeros(e, e.parameter(codes.getZeros(), block, lanes));
    return (Real(e, sums) - zeros * total) *
           e.parameter(codes.getScales(), block, lanes);
  }

  BlockEmitter &e;
  Product product;
  UnpackOp codes;
  int64_t perWord;
  Index batch;
  SymInt row, first; // The latter is this thread's first column.
  Lanes lanes;
};

class Unpacking final : public BlockGenerator<UnpackingChoices> {
public:
  StringRef name() const override { return "unpacking"; }
  bool accepts(const Problem &problem) const override {
    return codesOf(problem.anchor()) &&
           !elementTypeOf(problem.anchor()->getResult(0)).isF64();
  }
  bool isPreferred(const Problem &problem) const override {
    return isMatrixVector(problem.anchor());
  }
  Space choices(const Problem &) const override {
    return {Choice::powersOfTwo(wordsAtOnce, UnpackOp::width),
            Choice::powersOfTwo(warpSize, 512)};
  }

  SmallVector<Settings> suggest(const Problem &problem) const override {
    Product product(problem.anchor());
    const Gpu &gpu = *problem.target.gpu;
    int64_t all = (product.rows * product.columns).typical(),
            words = product.depth.typical() /
                    codesOf(problem.anchor()).getCodesPerWord();
    // Half a strip is still a whole sector.
    int64_t columns = UnpackOp::width;
    if (all / columns < gpu.multiprocessors)
      columns /= 2;
    int64_t block =
        std::min(words * columns / wordsAtOnce,
                 4 * busyThreads(gpu) * columns / std::max<int64_t>(all, 1));
    return {{columns, choices(problem).block.atMost(block)}};
  }

  void emit(BlockEmitter &e, const Settings &settings,
            const Target &) const override {
    UnpackingEmitter(e).emit(settings);
  }
};

} // namespace

const Generator &unpacking() { return generatorOf<Unpacking>(); }

} // namespace kerf::cuda
