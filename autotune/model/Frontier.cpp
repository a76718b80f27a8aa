#include "autotune/model/Frontier.h"

namespace kerf {

Frontier::Frontier(ArrayRef<std::vector<FormatCost>> products)
    : productCount(products.size()) {
  for (auto [number, costs] : llvm::enumerate(products)) {
    for (const FormatCost *from = &costs.front(); from;) {
      const FormatCost *next = nullptr;
      Step cheapest{};
      for (const FormatCost &to : costs) {
        Step step{number, to.format, from->seconds - to.seconds,
                  to.error * to.error - from->error * from->error};
        if (step.saved > 0 && std::isfinite(to.error) &&
            (!next || step.price() < cheapest.price()))
          std::tie(next, cheapest) = std::pair(&to, step);
      }
      if (next)
        steps.push_back(cheapest);
      from = next;
    }
  }
  // A product's own steps only get dearer, so they stay in order.
  std::ranges::stable_sort(steps, {}, &Step::price);
}

Mix Frontier::mixAfter(size_t count) const {
  Mix mix{std::vector(productCount, Format::F32)};
  for (const Step &step : ArrayRef(steps).take_front(count))
    mix.formats[step.product] = step.format;
  return mix;
}

double Frontier::secondsSavedBy(size_t count) const {
  return llvm::sum_of(llvm::map_range(ArrayRef(steps).take_front(count),
                                      std::mem_fn(&Step::saved)));
}

double errorBound(ArrayRef<double> errors) {
  // A few samples may lie close together by chance.
  constexpr double leastDeviation = 0.05;
  auto count = double(errors.size());
  double mean = llvm::sum_of(errors) / count, squares = 0;
  if (!std::isfinite(mean))
    return INFINITY;
  for (double error : errors)
    squares += (error - mean) * (error - mean);
  double deviation = std::max(std::sqrt(squares / std::max(count - 1, 1.0)),
                              leastDeviation * mean);
  return std::max(*llvm::max_element(errors),
                  mean + (6 + 8 / count) * deviation);
}

} // namespace kerf
