// A CUDA graph. Its nodes run in any order that its edges allow, and those that
// could run together must not claim the same memory.

#pragma once

#include "test/cuda/Grid.h"

#include <random>
#include <string>

namespace kerf::sim {

using Claims = std::vector<Global>;
/// Gives what it has touched, as far as that is known.
using Work = std::function<Claims()>;

class Graph {
public:
  using Nodes = std::vector<size_t>;

  /// Returns the number of the new node.
  size_t add(Work work, const Nodes &after);
  size_t size() const { return works.size(); }
  /// The most nodes that must run one after another.
  size_t depth() const;
  /// Whether each node is one of `ends`, or comes before one.
  bool leadsTo(const Nodes &ends) const;
  bool hasEdgesOf(const Graph &other) const { return before == other.before; }

  /// Describes a race between two nodes, if there is one.
  std::string run(std::minstd_rand &random) const;

private:
  std::vector<Work> works;
  /// For each node, whether each earlier one must end before it.
  std::vector<std::vector<bool>> before;
  std::vector<size_t> depths;
};

} // namespace kerf::sim
