// The meaning of the scalar operations in a map's body.
//
// The body is interpreted an operation at a time over columns of elements, so
// that transforming a large weight costs little more than a loop.

#include "ir/evaluate/Evaluator.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace kerf {
namespace {

/// Small enough for a body's columns to stay in the cache.
constexpr int64_t columnLength = 1024;

/// A scalar's value in each row. Integers are sign-extended from their width.
struct Column {
  std::vector<double> reals;
  std::vector<int64_t> integers;
};

/// Rounds or wraps each row to `type`.
void narrow(Column &column, Type type) {
  withStorageType(type, [&]<typename Stored>(Stored) {
    for (double &real : column.reals)
      real = double(Stored(real));
  });
  if (unsigned width = type.getIntOrFloatBitWidth(); width < 64)
    for (int64_t &integer : column.integers)
      integer = llvm::SignExtend64(integer, width);
}

int64_t saturate(double value, unsigned width, bool isUnsigned) {
  // Most values fit, and APFloat is slow.
  if (double limit = double(uint64_t(1) << (width - 1)) - 1;
      value < limit && value > (isUnsigned ? -1 : -limit))
    return int64_t(value);
  APSInt result(width, isUnsigned);
  bool isExact = false;
  APFloat(value).convertToInteger(result, APFloat::rmTowardZero, &isExact);
  return result.getSExtValue();
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0)
    return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  uint64_t result = 1;
  for (auto square = uint64_t(base); exponent; exponent >>= 1, square *= square)
    result *= exponent & 1 ? square : 1;
  return int64_t(result);
}

class Interpreter {
public:
  int64_t rows = 0;

  Column &operator[](Value value) {
    Column &column = columns[value];
    value.getType().isFloat() ? column.reals.resize(rows)
                              : column.integers.resize(rows);
    return column;
  }

  /// Returns false for an operation that has no meaning here.
  bool run(Operation *scalar) {
    op = scalar;
    bool known = runReal() || runInteger() || runConversion();
    narrow((*this)[op->getResult(0)], op->getResult(0).getType());
    return known;
  }

private:
  template <typename T> T *rowsOf(Value value) {
    if constexpr (std::is_same_v<T, double>)
      return (*this)[value].reals.data();
    else
      return (*this)[value].integers.data();
  }

  /// If the operation is an `Op`, computes it as `function` of `In` operands.
  template <typename Op, typename In, typename Function>
  bool on(Function function) {
    if (!isa<Op>(op))
      return false;
    auto binary = [&](In a, In b) {
      if constexpr (std::is_invocable_v<Function, In>)
        return function(a);
      else
        return function(a, b);
    };
    using Out =
        std::conditional_t<std::is_floating_point_v<decltype(binary(0, 0))>,
                           double, int64_t>;
    const In *a = rowsOf<In>(op->getOperands().front());
    const In *b = rowsOf<In>(op->getOperands().back());
    Out *result = rowsOf<Out>(op->getResult(0));
    for (int64_t row = 0; row < rows; ++row)
      result[row] = Out(binary(a[row], b[row]));
    return true;
  }
  template <typename Op> bool onReal(double (*function)(double)) {
    return on<Op, double>(function);
  }

  bool runReal() {
    using R = double;
    auto compare = [&](R a, R b) {
      return arith::applyCmpPredicate(cast<arith::CmpFOp>(op).getPredicate(),
                                      APFloat(a), APFloat(b));
    };
    return on<arith::AddFOp, R>(std::plus<R>()) ||
           on<arith::SubFOp, R>(std::minus<R>()) ||
           on<arith::MulFOp, R>(std::multiplies<R>()) ||
           on<arith::DivFOp, R>(std::divides<R>()) ||
           on<arith::NegFOp, R>(std::negate<R>()) ||
           on<arith::RemFOp, R>([](R a, R b) { return std::fmod(a, b); }) ||
           on<math::PowFOp, R>([](R a, R b) { return std::pow(a, b); }) ||
           on<arith::MaximumFOp, R>(
               [](R a, R b) { return a > b || std::isnan(a) ? a : b; }) ||
           on<arith::MinimumFOp, R>(
               [](R a, R b) { return a < b || std::isnan(a) ? a : b; }) ||
           on<arith::CmpFOp, R>(compare) || onReal<math::AbsFOp>(std::fabs) ||
           onReal<math::SqrtOp>(std::sqrt) || onReal<math::ExpOp>(std::exp) ||
           onReal<math::LogOp>(std::log) || onReal<math::Log1pOp>(std::log1p) ||
           onReal<math::ExpM1Op>(std::expm1) || onReal<math::ErfOp>(std::erf) ||
           onReal<math::TanhOp>(std::tanh) || onReal<math::SinOp>(std::sin) ||
           onReal<math::CosOp>(std::cos) || onReal<math::TanOp>(std::tan) ||
           onReal<math::AcosOp>(std::acos) ||
           onReal<math::AcoshOp>(std::acosh) ||
           onReal<math::AsinOp>(std::asin) ||
           onReal<math::AsinhOp>(std::asinh) ||
           onReal<math::AtanOp>(std::atan) ||
           onReal<math::AtanhOp>(std::atanh) ||
           onReal<math::CoshOp>(std::cosh) || onReal<math::SinhOp>(std::sinh) ||
           onReal<math::FloorOp>(std::floor) ||
           onReal<math::CeilOp>(std::ceil) ||
           onReal<math::RoundEvenOp>(std::nearbyint);
  }

  bool runInteger() {
    using I = int64_t;
    auto mask = llvm::maskTrailingOnes<uint64_t>(
        op->getNumOperands()
            ? op->getOperand(0).getType().getIntOrFloatBitWidth()
            : 0);
    auto u = [&](I value) { return value & mask; };
    auto compare = [&](I a, I b) {
      return arith::applyCmpPredicate(cast<arith::CmpIOp>(op).getPredicate(),
                                      APInt(64, a), APInt(64, b));
    };
    return on<arith::AddIOp, I>(std::plus<uint64_t>()) ||
           on<arith::SubIOp, I>(std::minus<uint64_t>()) ||
           on<arith::MulIOp, I>(std::multiplies<uint64_t>()) ||
           on<arith::AndIOp, I>(std::bit_and<I>()) ||
           on<arith::OrIOp, I>(std::bit_or<I>()) ||
           on<arith::XOrIOp, I>(std::bit_xor<I>()) ||
           on<arith::DivSIOp, I>([](I a, I b) {
             return b == 0 ? 0 : b == -1 ? I(-uint64_t(a)) : a / b;
           }) ||
           on<arith::RemSIOp, I>(
               [](I a, I b) { return b == 0 || b == -1 ? 0 : a % b; }) ||
           on<arith::DivUIOp, I>(
               [&](I a, I b) { return b ? u(a) / u(b) : 0; }) ||
           on<arith::RemUIOp, I>(
               [&](I a, I b) { return b ? u(a) % u(b) : 0; }) ||
           on<arith::MaxSIOp, I>([](I a, I b) { return std::max(a, b); }) ||
           on<arith::MinSIOp, I>([](I a, I b) { return std::min(a, b); }) ||
           on<arith::MaxUIOp, I>(
               [&](I a, I b) { return u(a) > u(b) ? a : b; }) ||
           on<arith::MinUIOp, I>(
               [&](I a, I b) { return u(a) < u(b) ? a : b; }) ||
           on<arith::ShLIOp, I>(
               [](I a, I b) { return uint64_t(a) << (b & 63); }) ||
           on<arith::ShRSIOp, I>([](I a, I b) { return a >> (b & 63); }) ||
           on<arith::ShRUIOp, I>([&](I a, I b) { return u(a) >> (b & 63); }) ||
           on<math::AbsIOp, I>([](I a) { return llvm::AbsoluteValue(a); }) ||
           on<math::IPowIOp, I>(power) || on<arith::CmpIOp, I>(compare) ||
           on<arith::ExtUIOp, I>(u) ||
           on<arith::UIToFPOp, I>([&](I a) { return double(u(a)); });
  }

  bool runConversion() {
    Value result = op->getResult(0);
    Type type = result.getType();
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      Literal value = Literal::splat(type, {rows}, constant.getValue());
      type.isFloat() ? value.read<double>(0, (*this)[result].reals)
                     : value.read<int64_t>(0, (*this)[result].integers);
      return true;
    }
    if (auto select = dyn_cast<arith::SelectOp>(op)) {
      auto choose = [&]<typename T>(T *to) {
        const int64_t *condition = rowsOf<int64_t>(select.getCondition());
        const T *a = rowsOf<T>(select.getTrueValue());
        const T *b = rowsOf<T>(select.getFalseValue());
        for (int64_t row = 0; row < rows; ++row)
          to[row] = condition[row] ? a[row] : b[row];
      };
      type.isFloat() ? choose(rowsOf<double>(result))
                     : choose(rowsOf<int64_t>(result));
      return true;
    }
    if (auto bitcast = dyn_cast<arith::BitcastOp>(op)) {
      Literal stored(bitcast.getIn().getType(), {rows});
      stored.write<double>(0, (*this)[bitcast.getIn()].reals);
      stored.write<int64_t>(0, (*this)[bitcast.getIn()].integers);
      Literal bits = Literal::borrow(type, {rows}, stored.data());
      bits.read<double>(0, (*this)[result].reals);
      bits.read<int64_t>(0, (*this)[result].integers);
      return true;
    }
    unsigned width = type.getIntOrFloatBitWidth();
    auto same = [](auto value) { return value; };
    return on<arith::ExtFOp, double>(same) ||
           on<arith::TruncFOp, double>(same) ||
           on<arith::ExtSIOp, int64_t>(same) ||
           on<arith::TruncIOp, int64_t>(same) ||
           on<arith::SIToFPOp, int64_t>([](int64_t a) { return double(a); }) ||
           on<arith::FPToSIOp, double>(
               [&](double a) { return saturate(a, width, false); }) ||
           on<arith::FPToUIOp, double>(
               [&](double a) { return saturate(a, width, true); });
  }

  Operation *op = nullptr;
  DenseMap<Value, Column> columns;
};

} // namespace

Expected<Literal> evaluateBody(Block &body, ArrayRef<Literal> operands,
                               Type resultType, ArrayRef<int64_t> shape) {
  Literal result(resultType, shape);
  Interpreter interpreter;
  for (int64_t first = 0; first < result.size(); first += columnLength) {
    interpreter.rows = std::min(columnLength, result.size() - first);
    for (auto [argument, operand] : llvm::zip(body.getArguments(), operands)) {
      Column &column = interpreter[argument];
      operand.read<double>(first, column.reals);
      operand.read<int64_t>(first, column.integers);
      narrow(column, argument.getType());
    }
    for (Operation &op : body.without_terminator())
      if (!interpreter.run(&op))
        return makeError("{} cannot be evaluated", op.getName());
    const Column &yielded = interpreter[body.back().getOperand(0)];
    result.write<double>(first, yielded.reals);
    result.write<int64_t>(first, yielded.integers);
  }
  return result;
}

} // namespace kerf
