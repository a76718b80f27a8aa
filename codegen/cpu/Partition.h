// Cuts a loop nest into tasks.

#pragma once

#include "codegen/cpu/TaskEmitter.h"

namespace kerf::cpu {

/// The elements, or multiply-adds, that make a task worth handing to a thread:
/// a few microseconds' work.
inline Choice grainChoice() { return {2048, 8192, 32768, 131072, 524288}; }
inline constexpr int64_t defaultGrain = 32768;
/// `usual`, or less if a kernel of so much `work` would leave threads idle.
int64_t grainFor(const SymInt &work, const Target &target,
                 int64_t usual = defaultGrain);

/// What to size vectors for. An extent that is typically short, as a batch is,
/// may yet be long, and a vector costs a short one little.
inline int64_t likelyLength(const SymInt &extent) {
  constexpr int64_t oneVector = 16;
  return std::max(extent.typical(), std::min(extent.range().max, oneVector));
}

/// The lanes for a reduction over, or at each point of, a `run`. Several
/// registers hide its latency, unless they would be mostly empty.
int64_t lanesToHideLatency(const SymInt &run, const Target &target);

/// Cuts `shape` into tasks of about `grain` elements. Each is a span of one
/// axis, with all that lies inside it.
struct Partition {
  /// `lanes` is the multiple that the last axis is cut at.
  Partition(TaskEmitter &e, ArrayRef<SymInt> shape, int64_t grain,
            int64_t lanes);

  /// Visits this task's elements, with vectors along the last axis. If that is
  /// given in `pieces`, no vector lies in two.
  void forEach(function_ref<void(const Index &, const Lanes &)> body,
               ArrayRef<Span> pieces = {}) const;

private:
  void
  forEachVector(const Span &piece, bool isCut,
                function_ref<void(const SymInt &, const Lanes &)> body) const;
  /// The point of the whole shape that `point` of `shape` is.
  Index inWhole(const Index &point) const;

  TaskEmitter &e;
  /// In a chain, the axes that tell lines apart, and the band's part of them.
  /// They are one axis of `shape`.
  Shape leading;
  Span covered;
  Shape shape;
  int64_t lanes;
  Index outer; // The coordinates before the axis that is cut.
  Span span;
};

/// The choices of a generator that has nothing but vectors and such tasks.
template <typename T> struct VectorChoices {
  T lanes, grain;

  void forEach(auto visit) {
    visit("lanes", lanes);
    visit("grain", grain);
  }
};

} // namespace kerf::cpu
