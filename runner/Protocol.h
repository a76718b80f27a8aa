// What the tuner and kerf-runner say to each other, over the runner's standard
// input and output. Each message is a header, and then `length` bytes. Each
// request gets one reply. Both ends are little-endian.

#pragma once

#include <stdint.h>

enum {
  /// Starts each header. It changes with the protocol.
  RunnerMagic = 0x3272664b, // "Kfr2"
  RunnerSlots = 2,
  RunnerOnGpu = -1,
  RunnerMaxRounds = 256,
};

enum RunnerRequest {
  /// Starts `argument` threads, or one for each CPU if that is 0, or else is
  /// `RunnerOnGpu`. Replies with a `RunnerDevice`.
  RunnerStart,
  /// Loads a library into slot `argument`. All slots hold the same model.
  RunnerLoad,
  /// Takes the elements of all inputs, at their typical shapes.
  RunnerSetInputs,
  /// Runs slot `argument`, and replies with the elements of all outputs.
  RunnerRun,
  /// Takes a `RunnerTiming`. Each round runs every slot that is loaded. Replies
  /// with seconds, as doubles: [rounds, slots, kernels or else 1].
  RunnerTime,
};

/// The `code` of a reply. All but the first have a message as their bytes.
enum RunnerOutcome {
  RunnerDone,
  RunnerRefused,
  /// The code that it ran crashed or hung, and the runner ends.
  RunnerStruck,
};

typedef struct RunnerHeader {
  uint32_t magic, code;
  int32_t argument;
  /// The seconds after which a request counts as hung.
  uint32_t patience;
  uint64_t length;
} RunnerHeader;

typedef struct RunnerDevice {
  char name[128];
  int32_t threads;
  int32_t capability; // Of a GPU.
} RunnerDevice;

/// What one time is of.
enum RunnerSampling {
  /// A kernel, as it runs within a model whose weights stay in the caches.
  RunnerWarm,
  /// The same, with its weights evicted before each run.
  RunnerCold,
  /// A model, as its users run it. On a GPU, that is its own graph.
  RunnerWhole,
  /// A kernel whose weights the rest of its model pushes out of the cores' own
  /// caches, but not out of the shared one. Only a CPU has this.
  RunnerCrowded,
};

typedef struct RunnerTiming {
  uint32_t rounds;
  uint32_t sampling; // A `RunnerSampling`.
  /// If not 0: the most kernels that a slot has. Each is to be timed.
  uint32_t kernels;
} RunnerTiming;
