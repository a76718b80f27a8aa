#include "test/cuda/Graph.h"

#include <algorithm>
#include <numeric>

namespace kerf::sim {

size_t Graph::add(Work work, const Nodes &after) {
  std::vector<bool> earlier(size());
  size_t deepest = 0;
  for (size_t node : after) {
    earlier[node] = true;
    for (size_t other = 0; other < node; ++other)
      earlier[other] = earlier[other] || before[node][other];
    deepest = std::max(deepest, depths[node]);
  }
  works.push_back(std::move(work));
  before.push_back(std::move(earlier));
  depths.push_back(deepest + 1);
  return size() - 1;
}

size_t Graph::depth() const {
  return depths.empty() ? 0 : std::ranges::max(depths);
}

bool Graph::leadsTo(const Nodes &ends) const {
  Graph longer = *this;
  return std::ranges::count(longer.before[longer.add({}, ends)], false) == 0;
}

/// A claim does not say which windows of a buffer are meant.
static bool clash(const Global &a, const Global &b) {
  auto isRead = [](const Global &claim) {
    return claim.access == Access::Constant || claim.access == Access::Input;
  };
  bool sharesBuffer =
      a.begin == b.begin && a.bytes == b.bytes &&
      (a.access == Access::Window || b.access == Access::Window);
  return !(isRead(a) && isRead(b)) && !sharesBuffer &&
         std::max(a.begin, b.begin) <
             std::min(a.begin + a.bytes, b.begin + b.bytes);
}

std::string Graph::run(std::minstd_rand &random) const {
  // Each node is drawn a time, after those of all that come before it.
  std::vector<double> times(size());
  for (size_t node = 0; node < size(); ++node) {
    for (size_t other = 0; other < node; ++other)
      if (before[node][other])
        times[node] = std::max(times[node], times[other]);
    times[node] += std::lognormal_distribution(0.0, 2.0)(random);
  }
  Nodes order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t node) { return times[node]; });
  std::vector<Claims> claims(size());
  for (size_t node : order)
    claims[node] = works[node]();

  for (size_t node = 0; node < size(); ++node)
    for (size_t other = 0; other < node; ++other)
      if (!before[node][other] &&
          std::ranges::find_first_of(claims[node], claims[other], clash) !=
              claims[node].end())
        return "race: nodes " + std::to_string(other) + " and " +
               std::to_string(node) +
               " of a graph may run together, but share memory";
  return "";
}

} // namespace kerf::sim
