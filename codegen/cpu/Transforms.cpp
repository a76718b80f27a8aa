// Winograd's points come in pairs, p and -p. Their two rows, or columns, are
// alike but for signs, and share half of their arithmetic.

#include "codegen/cpu/Transforms.h"

#include "codegen/emit/Scalars.h"

namespace kerf::cpu {
namespace {

using Values = Emitter::Values;
using Row = std::vector<double>;

bool isFloat(Value value) {
  return getElementTypeOrSelf(value.getType()).isFloat();
}

Value add(Emitter &e, Value a, Value b) {
  return isFloat(a) ? e.combine<arith::AddFOp>(a, b)
                    : e.combine<arith::AddIOp>(a, b);
}

Value subtract(Emitter &e, Value a, Value b) {
  return isFloat(a) ? e.combine<arith::SubFOp>(a, b)
                    : e.combine<arith::SubIOp>(a, b);
}

Value scale(Emitter &e, Value a, double factor) {
  Value b = e.constantLike(a, factor);
  return isFloat(a) ? e.combine<arith::MulFOp>(a, b)
                    : e.combine<arith::MulIOp>(a, b);
}

/// The entries in which two rows agree, and those in which they are opposite.
struct Halves {
  Row even, odd;
};

/// None unless there are only such entries, and enough to be worth sharing.
std::optional<Halves> halvesOf(const Row &a, const Row &b) {
  Halves halves{Row(a.size()), Row(a.size())};
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::abs(a[i]) != std::abs(b[i]))
      return std::nullopt;
    (a[i] == b[i] ? halves.even : halves.odd)[i] = a[i];
  }
  auto entries = [](const Row &row) {
    return llvm::count_if(row, [](double entry) { return entry != 0; });
  };
  return entries(halves.even) > 0 && entries(halves.odd) > 0 && entries(a) > 2
             ? std::optional(halves)
             : std::nullopt;
}

/// Has two such columns take the sum and the difference of their terms.
void pairColumns(Emitter &e, Matrix &matrix, Values &terms) {
  auto column = [&](size_t x) {
    Row entries;
    for (const Row &row : matrix)
      entries.push_back(row[x]);
    return entries;
  };
  for (size_t x = 0; x + 1 < terms.size(); ++x) {
    for (size_t other = x + 1; other < terms.size(); ++other) {
      std::optional<Halves> halves = halvesOf(column(x), column(other));
      if (!halves)
        continue;
      std::tie(terms[x], terms[other]) = std::pair(
          add(e, terms[x], terms[other]), subtract(e, terms[x], terms[other]));
      for (auto [row, even, odd] : llvm::zip(matrix, halves->even, halves->odd))
        std::tie(row[x], row[other]) = std::pair(even, odd);
    }
  }
}

} // namespace

Value emitWeightedSum(Emitter &e, ArrayRef<double> weights,
                      ArrayRef<Value> terms) {
  // A term of weight 1 costs nothing to start from.
  const double *start = llvm::find(weights, 1);
  Value sum = start == weights.end() ? Value() : terms[start - weights.begin()];
  for (auto [weight, term] : llvm::zip(weights, terms)) {
    if (&weight == start || weight == 0)
      continue;
    if (!sum)
      sum = scale(e, term, weight);
    else if (std::abs(weight) == 1)
      sum = weight > 0 ? add(e, sum, term) : subtract(e, sum, term);
    else
      sum = emitMultiplyAdd(e, e.constantLike(term, weight), term, sum);
  }
  return sum;
}

Values emitLinearMap(Emitter &e, Matrix matrix, Values terms) {
  if (matrix.size() < terms.size())
    pairColumns(e, matrix, terms);
  Values results(matrix.size());
  for (size_t y = 0; y < matrix.size(); ++y) {
    for (size_t other = y + 1; other < matrix.size() && !results[y]; ++other) {
      if (std::optional<Halves> halves = halvesOf(matrix[y], matrix[other])) {
        Value even = emitWeightedSum(e, halves->even, terms),
              odd = emitWeightedSum(e, halves->odd, terms);
        results[y] = add(e, even, odd);
        results[other] = subtract(e, even, odd);
      }
    }
    if (!results[y])
      results[y] = emitWeightedSum(e, matrix[y], terms);
  }
  return results;
}

/// Loading a column at a time, and storing a row at a time, keeps the fewest
/// values alive.
void emitTransform(Emitter &e, const Matrix &down, const Matrix &across,
                   function_ref<Value(int64_t)> load,
                   function_ref<void(int64_t, Value)> store) {
  int64_t height = std::ssize(down[0]), width = std::ssize(across[0]);
  SmallVector<Values> half(down.size());
  for (int64_t x = 0; x < width; ++x) {
    Values column;
    for (int64_t y = 0; y < height; ++y)
      column.push_back(load(y * width + x));
    for (auto [row, value] : llvm::zip(half, emitLinearMap(e, down, column)))
      row.push_back(value);
  }
  int64_t number = 0;
  for (const Values &row : half)
    for (Value value : emitLinearMap(e, across, row))
      store(number++, value);
}

} // namespace kerf::cpu
