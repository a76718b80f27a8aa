// Random expressions, each beside the same computation in plain integers.

#include "symbolic/Shape.h"

#include <gtest/gtest.h>

#include <random>

namespace kerf::test {
namespace {

using Point = std::array<int64_t, 4>; // N, T, i0 < N, i1 < 8

struct Expression {
  SymInt symbolic;
  std::function<int64_t(const Point &)> plain;
};

class RandomExpressions : public testing::Test {
protected:
  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  }

  Point point() {
    int64_t size = between(1, 40);
    return {size, between(2, 9), between(0, size - 1), between(0, 7)};
  }

  static int64_t at(const SymInt &value, const Point &point) {
    return value.evaluate([&](const Atom &symbol) {
      return point[symbol.kind == Atom::Kind::Index ? 2 + symbol.id
                                                    : symbol.name == "T"];
    });
  }

  Expression leaf(bool isPositive) {
    int64_t which = between(0, isPositive ? 3 : 5) - 2;
    if (which >= 0)
      return {symbols[which], [=](const Point &p) { return p[which]; }};
    int64_t number = between(isPositive ? 1 : -8, 16);
    return {number, [=](const Point &) { return number; }};
  }

  Expression grow(int depth) {
    if (depth == 0)
      return leaf(false);
    int64_t kind = between(-1, 8);
    Expression a = grow(depth - 1);
    Expression b = kind < 5 ? grow(int(between(0, depth - 1))) : leaf(kind < 8);
    auto both = [&](const SymInt &symbolic, auto combine) -> Expression {
      return {symbolic, [=](const Point &p) -> int64_t {
                return combine(a.plain(p), b.plain(p));
              }};
    };
    auto floor = [](int64_t x, int64_t y) {
      return int64_t(std::floor(double(x) / double(y)));
    };
    switch (kind) {
    case -1:
      return both(broadcast(a.symbolic, b.symbolic),
                  [](auto x, auto y) { return x == 1 ? y : x; });
    case 0:
    case 1:
      return both(a.symbolic + b.symbolic, std::plus());
    case 2:
      return both(a.symbolic - b.symbolic, std::minus());
    case 3:
      return both(min(a.symbolic, b.symbolic),
                  [](auto x, auto y) { return std::min(x, y); });
    case 4:
      return both(max(a.symbolic, b.symbolic),
                  [](auto x, auto y) { return std::max(x, y); });
    case 5:
      return both(floorDiv(a.symbolic, b.symbolic), floor);
    case 6:
      return both(mod(a.symbolic, b.symbolic),
                  [=](auto x, auto y) { return x - floor(x, y) * y; });
    default:
      return both(a.symbolic * b.symbolic, std::multiplies());
    }
  }

  std::mt19937 random;
  SymInt n = SymInt::dimension("N", {.min = 1});
  Shape symbols{n, SymInt::dimension("T", {2, 4, 9}), SymInt::index(0, n),
                SymInt::index(1, 8)};
};

TEST_F(RandomExpressions, ValuesAndRangesMatchPlainArithmetic) {
  for (int trial = 0; trial < 20000; ++trial) {
    Expression e = grow(4);
    for (int sample = 0; sample < 10; ++sample) {
      Point p = point();
      ASSERT_EQ(at(e.symbolic, p), e.plain(p)) << toString(e.symbolic);
      ASSERT_LE(e.symbolic.range().min, e.plain(p)) << toString(e.symbolic);
      ASSERT_GE(e.symbolic.range().max, e.plain(p)) << toString(e.symbolic);
    }
  }
}

TEST_F(RandomExpressions, WhatIsProvenHolds) {
  int proven = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    Expression a = grow(3), b = grow(2);
    if (!provablyLessEqual(a.symbolic, b.symbolic))
      continue;
    ++proven;
    for (int sample = 0; sample < 30; ++sample) {
      Point p = point();
      ASSERT_LE(a.plain(p), b.plain(p)) << toString({a.symbolic, b.symbolic});
    }
  }
  EXPECT_GT(proven, 2000);
}

TEST_F(RandomExpressions, SimplifyingByCasesKeepsEachValue) {
  int simplified = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    Expression e = grow(3);
    SymInt simpler = simplifyByCases(e.symbolic);
    simplified += simpler != e.symbolic;
    for (int sample = 0; sample < 30; ++sample) {
      Point p = point();
      ASSERT_EQ(at(simpler, p), e.plain(p)) << toString(e.symbolic);
    }
  }
  EXPECT_GT(simplified, 0);
}

TEST(SymInt, TwoSlicesMakeUpTheirSource) {
  SymInt n = SymInt::dimension("N");
  EXPECT_TRUE(simplifyByCases(min(n, 3) + max(n - 3, 0)) == n);
}

TEST(SymInt, PaddingToAMultipleLeavesNoRemainder) {
  SymInt h = SymInt::dimension("H");
  EXPECT_TRUE(mod(h + mod(4 - mod(h, 4), 4), 4) == 0);
}

TEST(SymInt, SplittingAnIndexAndJoiningItCancels) {
  Shape shape{SymInt::dimension("N"), 12, SymInt::dimension("T"), 64};
  SymInt position = SymInt::index(9, numElements(shape));
  EXPECT_EQ(toString(linearize(delinearize(position, shape), shape)), "[i9]");
  Index index = coordinatesOf(shape);
  EXPECT_EQ(toString(delinearize(linearize(index, shape), shape)),
            toString(index));
}

TEST(SymInt, LanesStayContiguousWithinAHead) {
  SymInt lane = SymInt::index(1, 8),
         column = 24 * SymInt::index(0, 32) + 8 + lane;
  EXPECT_TRUE(strideOf(floorDiv(column, 64), lane) == 0);
  EXPECT_TRUE(strideOf(mod(column, 64), lane) == 1);
  EXPECT_FALSE(strideOf(mod(column, 12), lane));
}

} // namespace
} // namespace kerf::test
