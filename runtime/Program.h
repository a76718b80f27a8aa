// The contract between generated code and the runtime that is linked with it.
// Both come from one build of Kerf, so it may change freely.

#pragma once

#include "runtime/kerf.h"

/// The section that holds a library's description, as JSON.
#define KERF_DESCRIPTION_SECTION ".kerf"

/// A kernel that meets a bad index notes it here, and goes on with a good one.
typedef struct Fault {
  const char *node; // Null if there was none.
  int64_t index, extent;
} Fault;

/// A task of a kernel in a chain is an image, less so many of its lines.
typedef struct Margins {
  int64_t top, bottom;
} Margins;

/// Starts each thread's scratch memory.
typedef struct ScratchHeader {
  Fault fault;
  Margins margins;
  /// Tasks that combine their results meet in the first thread's scratch, which
  /// is so many bytes before this one. They count themselves in its `arrivals`,
  /// and the last puts that back to 0.
  int64_t toFirst, arrivals;
} ScratchHeader;
enum { ScratchHeaderBytes = 64 };

/// Computes one of a kernel's independent tasks. `buffers` are its inputs and
/// then its results.
typedef void Kernel(void *const *buffers, const int64_t *dimensions,
                    void *scratch, int64_t task);

/// These three are ir/Chain.h's `Link`, `Read` and `Chain`, for one launch.
typedef struct ChainLink {
  int64_t kernel;              // Among the distinct ones.
  int64_t firstBuffer, result; // Among the chain's buffers.
  int64_t height, granule, lineBytes;
  int64_t band; // Where its lines are, in the chain's part of the scratch.
} ChainLink;

typedef struct ChainRead {
  int64_t writer, reader, buffer;
  int64_t stride, before, span;
} ChainRead;

enum { MaxLinks = 8, ChainHeaderBytes = 256 };

typedef struct ChainCall {
  int64_t images, bandLines, scratchBytes;
  int64_t linkCount, readCount, bufferCount;
  const ChainLink *links;
  const ChainRead *reads;
  void *const *buffers; // Those of each link in turn.
} ChainCall;

typedef struct Dimension {
  const char *name;
  int64_t min, max;
} Dimension;

/// ir/State.h's `StatePart`.
typedef struct PartTable {
  kerf_part_info info;
  int32_t isReplaced;
  /// For each axis: the dimension of another input that it starts as, or else
  /// null and an extent.
  const char *const *startSymbols;
  const int64_t *startExtents;
  const void *initial; // Null for zeros.
} PartTable;

/// What `measure` writes, followed by the extents of all outputs.
enum { ArenaBytesSlot, ScratchBytesSlot, FirstExtentSlot };
enum { LateExtent = -1 };

/// The model's code for one architecture.
typedef struct ProgramTable {
  const char *architecture;       // As `--arch` has it.
  const char *const *cpuFeatures; // Ends with null.
  /// The distinct kernels: an array of `Kernel *`, or a `DeviceProgram`.
  const void *kernels;
  /// Returns the message of a requirement that fails, or else null.
  const char *(*measure)(const int64_t *dimensions, int64_t *sizes);
  /// `tensors` are the inputs and then the outputs. Those of the state are not
  /// used.
  void (*execute)(kerf_context *context, void *const *tensors,
                  int64_t *dimensions, void *arena, const void *weights);
} ProgramTable;

/// What all programs of a library share.
typedef struct Manifest {
  int64_t inputCount, outputCount;
  /// Those of the inputs, and those with the late ones after them.
  int64_t dimensionCount, allDimensionCount;
  int64_t kernelCount, slotCount;
  /// Whether `execute` reads results or allocates, so is not one graph.
  int64_t waitsForData;
  const kerf_tensor_info *inputs, *outputs;
  const Dimension *dimensions;
  const char *weights;
  int64_t weightBytes, programCount;
  /// For CPUs the most capable comes first, and for GPUs the oldest.
  const ProgramTable *const *programs;
  int64_t partCount;
  const PartTable *parts; // Of the state.
  /// For each input and then each output: its part, or -1.
  const int64_t *partOfTensor;
  /// For each output: the input whose buffer it may have, or -1.
  const int64_t *overwritten;
} Manifest;

extern const Manifest kerfManifest;

// For `execute`. Once the run has failed, they do nothing.

/// `position` is among all kernels, and `kernel` among the distinct ones.
void kerfLaunch(kerf_context *context, int64_t position, int64_t kernel,
                int64_t taskCount, void *const *buffers, int64_t bufferCount);
/// 1 if something wants to see each kernel's whole result. The kernels of a
/// chain must then be launched one by one. Only CPUs have chains.
int64_t kerfIsWatched(kerf_context *context);
/// `position` is that of its first kernel.
void kerfLaunchChain(kerf_context *context, int64_t position,
                     const ChainCall *call);
/// Hands the observer, if there is one, the first result of the kernel that has
/// just run: `count` runs of so many `bytes`, each `pitch` after the one
/// before.
void kerfShow(kerf_context *context, int64_t position, const char *first,
              int64_t count, int64_t bytes, int64_t pitch);
/// Before a launch on a GPU: says that it reads, or also writes, `count` runs
/// of so many `bytes`, each `pitch` after the one before.
void kerfTouch(kerf_context *context, const char *first, int64_t count,
               int64_t bytes, int64_t pitch, int64_t isWritten);
/// Before a launch whose scratch is late, or on a GPU has any.
void kerfReserveScratch(kerf_context *context, int64_t bytes);
void kerfCopy(kerf_context *context, void *to, const void *from, int64_t bytes);
/// 1 unless the run has failed.
int64_t kerfIsWell(kerf_context *context);
void kerfRequire(kerf_context *context, int64_t holds, const char *message,
                 int64_t found);
/// -1 if that overflows.
int64_t kerfMultiply(kerf_context *context, int64_t bytes, int64_t extent);
/// The memory of a slot, with room for `bytes`. Growing keeps its contents.
void *kerfAcquire(kerf_context *context, int64_t slot, int64_t bytes);
void kerfTradeSlots(kerf_context *context, int64_t first, int64_t second);
int64_t kerfRead(kerf_context *context, const int64_t *scalar);
/// Where an output is: `given`, unless the caller has left that until now.
void *kerfBorrow(kerf_context *context, int64_t output, void *given);
/// Says that nothing from here on reads that input.
void kerfGiveBack(kerf_context *context, int64_t input);
/// Hands an output of late shape to the caller.
void kerfDeliver(kerf_context *context, int64_t position, const void *elements,
                 const int64_t *shape);
/// The next of this run's random numbers. `seed` counts if `hasSeed`, unless
/// the caller has set one.
int64_t kerfDraw(kerf_context *context, int64_t hasSeed, int64_t seed);

/// Where a part of the state is, with room for `bytes`. Growing keeps it.
void *kerfHeld(kerf_context *context, int64_t part, int64_t bytes);
/// Room for what is to replace it.
void *kerfSpare(kerf_context *context, int64_t part, int64_t bytes);
/// Says what the part is to be if the run succeeds. Elements that are in
/// neither of those two are copied. `shape` is as they are held.
void kerfKeep(kerf_context *context, int64_t part, const void *elements,
              const int64_t *shape);
/// See `kerf.journal`. It does nothing unless `state` is where a part is held.
void kerfJournal(kerf_context *context, const void *state,
                 const int64_t *starts, const void *before, int64_t count,
                 int64_t runBytes);
