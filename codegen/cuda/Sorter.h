// A stable sort of slices by integer keys, in phases that all blocks share:
//
// 1. Each block sorts a chunk in shared memory, and leaves its first elements
//    as a run.
// 2. Each further phase merges several runs into one. An element's place there
//    is the number of those that precede it, which a bisection of each run
//    counts.

#pragma once

#include "codegen/cuda/BlockEmitter.h"

namespace kerf::cuda {

template <typename T> struct SortChoices {
  T chunk, ways; // The latter are the runs that merge.

  void forEach(auto visit) {
    visit("chunk", chunk);
    visit("ways", ways);
  }
};

/// The first `kept` of each of `slices` of `length` are wanted.
struct SortShape {
  SymInt slices, length, kept;
};

SortChoices<Choice> sortChoices();
SortChoices<int64_t> suggestSort(const SortShape &shape, const Gpu &gpu);

/// The first position in [0, count) that is not `isBefore`, which is true of
/// some first ones.
SymInt bisect(BlockEmitter &e, const SymInt &count,
              function_ref<Value(const SymInt &)> isBefore);

class Sorter {
public:
  /// `keyAt` gives a signed `keyType`.
  using KeyAt = std::function<Value(const SymInt &slice, const SymInt &i)>;
  /// `position` is of the index type.
  using Place = std::function<void(const SymInt &slice, const SymInt &rank,
                                   Value key, Value position)>;

  Sorter(BlockEmitter &e, const SortChoices<int64_t> &settings, SortShape shape,
         Type keyType, KeyAt keyAt, Place place);

  static constexpr int64_t threads = 128;
  /// They refer to this object.
  SmallVector<BlockEmitter::Phase> phases();

private:
  /// Sorted runs in global memory, each of `span` elements of the source.
  struct Level {
    int64_t span;
    SymInt runs, pitch;
    Pointer keys, positions;
  };

  SymInt countIn(int64_t span, const SymInt &run) const;
  /// Puts an element in `run` of that level, or in its place after the last.
  void put(size_t level, const SymInt &slice, const SymInt &run,
           const SymInt &rank, Value key, Value position);
  Value keyOrLast(const SymInt &slice, const SymInt &i);
  void pickFromChunk(const SymInt &slice, const SymInt &run);
  void sortChunk(const SymInt &slice, const SymInt &run);
  void merge(size_t level, const SymInt &slice, const SymInt &block);

  BlockEmitter &e;
  int64_t chunk, ways;
  SortShape shape;
  Type keyType;
  KeyAt keyAt;
  Place place;
  SmallVector<Level> levels;
};

} // namespace kerf::cuda
