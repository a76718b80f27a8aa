#include "test/unit/Models.h"

#include "autotune/model/Frontier.h"

namespace kerf::test {
namespace {

using enum Format;
using Costs = std::vector<std::vector<FormatCost>>;

/// The seconds and the squared error of `mix`.
std::pair<double, double> costOf(const Mix &mix, const Costs &products) {
  double seconds = 0, squares = 0;
  for (auto [format, costs] : llvm::zip(mix.formats, products)) {
    const FormatCost &cost =
        *std::ranges::find(costs, format, &FormatCost::format);
    seconds += cost.seconds;
    squares += cost.error * cost.error;
  }
  return {seconds, squares};
}

TEST(Frontiers, NoMixIsBothFasterAndMoreExactThanAStep) {
  constexpr int64_t count = 5, mixes = 243;
  std::mt19937 random;
  std::uniform_real_distribution<double> any(0, 1);
  for (int trial = 0; trial < 50; ++trial) {
    Costs products;
    while (products.size() < count)
      products.push_back({{F32, 1},
                          {Int16, 0.3 + any(random), any(random)},
                          {Int8, 0.2 + any(random), 3 * any(random)}});
    Frontier frontier(products);
    for (size_t steps = 0; steps <= frontier.stepCount(); ++steps) {
      auto [seconds, squares] = costOf(frontier.mixAfter(steps), products);
      EXPECT_NEAR(count - seconds, frontier.secondsSavedBy(steps), 1e-9);
      for (int64_t number = 0; number < mixes; ++number) {
        Mix other;
        for (int64_t rest = number; const auto &costs : products)
          other.formats.push_back(
              costs[std::exchange(rest, rest / 3) % 3].format);
        auto [itsSeconds, itsSquares] = costOf(other, products);
        bool isLast = steps == frontier.stepCount();
        ASSERT_FALSE(itsSeconds < seconds - 1e-9 &&
                     (isLast || itsSquares < squares - 1e-9));
      }
    }
  }
}

TEST(Frontiers, AFormatThatRuinsTheOutputsIsNoStep) {
  EXPECT_EQ(Frontier(Costs{{{F32, 1}, {Int8, 0.5, INFINITY}}}).stepCount(), 0U);
}

/// How many of 10,000 errors exceed the bound that `samples` others give.
int errorsBeyondBound(int samples, auto distribution) {
  std::mt19937 random;
  auto draw = [&] { return std::abs(distribution(random)); };
  int beyond = 0;
  for (int trial = 0; trial < 10000; ++trial) {
    std::vector<double> errors(samples);
    std::ranges::generate(errors, draw);
    beyond += draw() > errorBound(errors);
  }
  return beyond;
}

/// Its error is the magnitude of a normal variable.
TEST(ErrorBounds, HoldForAnOutputOfOneElement) {
  for (auto [samples, most] : {std::pair(2, 1000), {8, 50}, {32, 10}})
    EXPECT_LT(errorsBeyondBound(samples, std::normal_distribution()), most)
        << samples;
}

TEST(ErrorBounds, HoldForErrorsWithALongTail) {
  EXPECT_LT(errorsBeyondBound(16, std::lognormal_distribution(0.0, 0.3)), 30);
}

} // namespace
} // namespace kerf::test
