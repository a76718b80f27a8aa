// The runtime's own view of its handles.

#pragma once

#include "runtime/Handles.h"
#include "runtime/Program.h"

#include <stdbool.h>

/// What a model holds of its device: threads, or kernels and weights on a GPU.
typedef struct Resources Resources;

struct kerf_model {
  const Implementation *implementation;
  kerf_options options; // With the number of threads resolved.
  Resources *resources;
  const ProgramTable *program; // The one that suits the machine.
  uint64_t seed;
  bool isSeeded; // By the caller.
  uint64_t runs; // Those that have drawn since. Any thread adds to it.
};

typedef struct Slot {
  void *memory;
  size_t bytes;
} Slot;

/// All that a CPU kernel is run with.
typedef struct KernelCall {
  int64_t position; // Among all kernels.
  Kernel *kernel;
  int64_t taskCount;
  void *const *buffers;
  const int64_t *dimensions;
  void *scratch;
  size_t scratchBytes;
} KernelCall;

/// Runs kernels in the runtime's stead, for the compiler that built it.
typedef struct Interceptor {
  void (*run)(void *user, const KernelCall *call);
  void *user;
} Interceptor;

/// A caller that has memory only while a CPU's run needs it, so that a backward
/// pass puts its gradients where its activations were. It too must be of the
/// compiler that built the runtime.
typedef struct Lender {
  /// For an output that has no `data`, before it is written. Null fails the
  /// run.
  void *(*provide)(void *user, int64_t output);
  void (*takeBack)(void *user, int64_t input);
  void *user;
  Slot *workspace; // In place of the context's. The run may grow it.
} Lender;

typedef struct State State;

/// What the context of each target starts with.
typedef struct ContextHeader {
  const Implementation *implementation;
  const kerf_model *model;
  kerf_observer *observer;
  void *observerUser;
  double *kernelSeconds;
  const Interceptor *interceptor;
  const Lender *lender;
  Slot *slots;
  State *state; // Null until it is needed.

  // Of the run in progress.
  kerf_status *status;
  kerf_error *error;
  kerf_tensor *outputs;
  uint64_t run, draws;
} ContextHeader;

// Shapes.c

/// The number of `int64_t` that `kerfMeasure` writes to `sizes`.
size_t kerfSizeCount(void);
/// Checks the inputs' types and shapes, and finds the dimensions and the sizes.
kerf_status kerfMeasure(const kerf_model *model, const kerf_tensor *inputs,
                        size_t inputCount, const kerf_tensor *outputs,
                        size_t outputCount, int64_t *dimensions, int64_t *sizes,
                        kerf_error *error);
/// Sets each output's type and shape.
void kerfDescribeOutputs(const int64_t *sizes, kerf_tensor *outputs);
/// The bytes that `tensor`'s shape needs; SIZE_MAX if that overflows, and 0 if
/// it is late.
size_t kerfBytesOf(const kerf_tensor *tensor);
/// Checks one input's type and shape, by itself.
kerf_status kerfCheckShape(const kerf_tensor *given, size_t position,
                           kerf_error *error);
/// `role` and `name` are for the message.
kerf_status kerfCheckBuffer(const char *role, const char *name,
                            const kerf_tensor *tensor, kerf_error *error);
/// Begins a run: measures, describes the outputs, and checks all buffers but
/// those of the state.
kerf_status kerfPrepare(ContextHeader *context, const kerf_tensor *inputs,
                        size_t inputCount, kerf_tensor *outputs,
                        size_t outputCount, int64_t *dimensions, int64_t *sizes,
                        kerf_error *error);
kerf_status kerfReportFault(const Fault *fault, kerf_error *error);

// Flow.c

/// Gives `slot` room for `bytes`, and keeps so many of those that it had.
void *kerfGrow(kerf_context *context, Slot *slot, int64_t bytes, size_t kept);
/// Host memory of the context's for the output at `position`; null if there is
/// none.
void *kerfLend(kerf_context *context, int64_t position, size_t bytes);
bool kerfIsLent(kerf_context *context, int64_t position, const void *memory);
/// Frees the slots and the state.
void kerfReleaseSlots(kerf_context *context);

// Model.c

kerf_status kerfOutputShapes(const kerf_model *model, const kerf_tensor *inputs,
                             size_t inputCount, kerf_tensor *outputs,
                             size_t outputCount, kerf_error *error);

// Each target has its own of these: in Context.c, or in cuda/.

/// Sets `model->resources`, which must be closed even after a failure. For a
/// GPU, it also chooses `model->program`.
kerf_status kerfResourcesOpen(kerf_model *model, kerf_error *error);
void kerfResourcesClose(Resources *resources);
/// Null if it fails, which fails the run.
void *kerfDeviceAllocate(kerf_context *context, size_t bytes);
void kerfDeviceFree(kerf_context *context, void *memory);
/// Whether that memory is the host's, which `free` takes too.
extern const bool kerfDeviceIsHost;
/// Waits for the kernels and the copies so far.
void kerfDeviceFinish(kerf_context *context);
/// Calls `work` outside of a run, so that it may use those and `kerfCopy`.
/// Returns when the device has finished.
kerf_status kerfWithDevice(kerf_context *context,
                           void (*work)(kerf_context *, void *), void *user,
                           kerf_error *error);
kerf_status kerfContextOpen(const kerf_model *model, kerf_context **context,
                            kerf_error *error);
void kerfContextClose(kerf_context *context);
/// These two take the state's shapes from the tensors, and its elements from
/// the context.
kerf_status kerfRun(kerf_context *context, const kerf_tensor *inputs,
                    size_t inputCount, kerf_tensor *outputs, size_t outputCount,
                    kerf_error *error);
kerf_status kerfEnqueue(kerf_context *context, void *stream,
                        const kerf_tensor *inputs, size_t inputCount,
                        kerf_tensor *outputs, size_t outputCount,
                        kerf_error *error);
kerf_status kerfWait(kerf_context *context, kerf_error *error);
kerf_status kerfWaitForStream(kerf_context *context, void *stream,
                              kerf_error *error);
