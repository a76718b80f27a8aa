// What the tuner and kerf-runner say to each other, over the runner's standard
// input and output. Each message is a header, and then `length` bytes. Each
// request gets one reply, whose `code` is 0, or else 1 with a message as its
// bytes.

#pragma once

#include <stdint.h>

enum { RunnerSlots = 2, RunnerOnGpu = 0 };

enum RunnerRequest {
  /// Starts `argument` threads, or else is `RunnerOnGpu`. Replies with the
  /// device's name.
  RunnerStart,
  /// Loads a library into slot `argument`. All slots hold one kernel.
  RunnerLoad,
  /// Takes the elements of all inputs, at their typical shapes.
  RunnerSetInputs,
  /// Runs slot `argument`, and replies with the elements of its one output.
  RunnerRun,
  /// Takes a `RunnerTiming`. Each round runs every slot in turn. Replies with
  /// the seconds of each run, as doubles.
  RunnerTime,
};

typedef struct RunnerHeader {
  uint32_t code, argument;
  uint64_t length;
} RunnerHeader;

typedef struct RunnerTiming {
  uint32_t rounds;
  /// Whether to evict the weights from the caches before each run.
  uint32_t isCold;
} RunnerTiming;
