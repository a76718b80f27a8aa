// Runs the model on CPUs: owns the working memory, and deals out each kernel's
// tasks.

#include "runtime/Model.h"

#include "runtime/Chain.h"
#include "runtime/Cpu.h"
#include "runtime/FloatMode.h"
#include "runtime/Pool.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CacheLine = 64, HugePage = 2 << 20 };

/// One thread's part of a kernel. A thread that gets the same part of each
/// kernel finds its inputs in its own cache.
typedef struct Share {
  alignas(CacheLine) atomic_int_fast64_t next;
  int64_t end;
} Share;

struct kerf_context {
  ContextHeader header;
  Slot workspace;   // Each thread's scratch, and then the arena.
  Slot lateScratch; // For all threads, once the first has proved too small.

  // Of the run in progress.
  int64_t *dimensions;
  char *scratch;
  size_t scratchBytes; // Of each thread.
  int32_t threads;
  int32_t shareCount; // Of the kernel in progress.
  Kernel *kernel;
  void *const *buffers;
  FloatMode floatMode; // The caller's, for the host's threads.
  Share shares[];
};

/// Null if there is one thread, or the host has its own.
static Pool *poolOf(const kerf_model *model) {
  return (Pool *)model->resources;
}

kerf_status kerfResourcesOpen(kerf_model *model, kerf_error *error) {
  if (model->options.threads == 0)
    model->options.threads = kerfCpuCount();
  if (model->options.threads == 1 || model->options.parallel_for)
    return KERF_OK;
  model->resources = (Resources *)kerfPoolOpen(model->options.threads);
  return model->resources
             ? KERF_OK
             : kerfFail(error, KERF_OUT_OF_MEMORY, "no memory for the threads");
}

void kerfResourcesClose(Resources *resources) {
  kerfPoolClose((Pool *)resources);
}

kerf_status kerfContextOpen(const kerf_model *model, kerf_context **context,
                            kerf_error *error) {
  size_t bytes = sizeof(kerf_context) + model->options.threads * sizeof(Share);
  *context = aligned_alloc(alignof(kerf_context), bytes);
  if (!*context)
    return kerfFail(error, KERF_OUT_OF_MEMORY, "no memory for the context");
  memset(*context, 0, bytes);
  (*context)->header = (ContextHeader){model->implementation, model};
  return KERF_OK;
}

void kerfContextClose(kerf_context *context) {
  kerfReleaseSlots(context);
  free(context->lateScratch.memory);
  free(context->workspace.memory);
  free(context);
}

static Slot *workspaceOf(kerf_context *context) {
  const Lender *lender = context->header.lender;
  return lender ? lender->workspace : &context->workspace;
}

static kerf_status reserve(kerf_context *context, const int64_t *sizes,
                           kerf_error *error) {
  size_t bytes = 0;
  bool overflows =
      sizes[ScratchBytesSlot] < 0 || sizes[ArenaBytesSlot] < 0 ||
      __builtin_mul_overflow(sizes[ScratchBytesSlot],
                             context->header.model->options.threads, &bytes) ||
      __builtin_add_overflow(bytes, (size_t)sizes[ArenaBytesSlot], &bytes) ||
      bytes > PTRDIFF_MAX;
  if (overflows)
    return kerfFail(error, KERF_OUT_OF_MEMORY,
                    "inputs of these shapes are too large");
  context->scratchBytes = sizes[ScratchBytesSlot];
  Slot *workspace = workspaceOf(context);
  if (bytes <= workspace->bytes)
    return KERF_OK;

  // Rows of a tile lie a page or more apart, which small pages make costly.
  size_t alignment = bytes >= HugePage / 4 ? HugePage : CacheLine;
  bytes = (bytes + alignment - 1) / alignment * alignment;
  free(workspace->memory);
  workspace->memory = aligned_alloc(alignment, bytes);
  workspace->bytes = workspace->memory ? bytes : 0;
  if (!workspace->memory)
    return kerfFail(error, KERF_OUT_OF_MEMORY,
                    "cannot allocate %zu bytes of working memory", bytes);
  if (alignment == HugePage)
    madvise(workspace->memory, bytes, MADV_HUGEPAGE);
  return KERF_OK;
}

static void *scratchOf(const kerf_context *context, int32_t thread) {
  return context->scratch + thread * context->scratchBytes;
}

void *kerfDeviceAllocate(kerf_context *context, size_t bytes) {
  void *memory = aligned_alloc(CacheLine, (bytes / CacheLine + 1) * CacheLine);
  if (!memory)
    *context->header.status =
        kerfFail(context->header.error, KERF_OUT_OF_MEMORY,
                 "cannot allocate %zu bytes of working memory", bytes);
  return memory;
}

const bool kerfDeviceIsHost = true;

void kerfDeviceFree(kerf_context *context, void *memory) { free(memory); }

void kerfDeviceFinish(kerf_context *context) {}

kerf_status kerfWithDevice(kerf_context *context,
                           void (*work)(kerf_context *, void *), void *user,
                           kerf_error *error) {
  kerf_status status = KERF_OK;
  context->header.status = &status;
  context->header.error = error;
  work(context, user);
  context->header.status = NULL;
  return status;
}

void kerfCopy(kerf_context *context, void *to, const void *from,
              int64_t bytes) {
  if (bytes > 0 && kerfIsWell(context))
    memcpy(to, from, bytes);
}

static void clearHeaders(kerf_context *context) {
  for (int32_t thread = 0; thread < context->threads; ++thread)
    *(ScratchHeader *)scratchOf(context, thread) =
        (ScratchHeader){.toFirst = (int64_t)(thread * context->scratchBytes)};
}

/// A bad index is the cause of whatever else has gone wrong since.
static void reportFaults(kerf_context *context) {
  for (int32_t thread = 0; thread < context->threads; ++thread)
    if (((Fault *)scratchOf(context, thread))->node)
      *context->header.status =
          kerfReportFault(scratchOf(context, thread), context->header.error);
}

void kerfReserveScratch(kerf_context *context, int64_t bytes) {
  if ((size_t)bytes <= context->scratchBytes)
    return;
  reportFaults(context);
  size_t total = kerfMultiply(context, bytes, context->threads);
  kerfRequire(context, total <= PTRDIFF_MAX,
              "a kernel's scratch must fit in memory", bytes);
  if (!kerfIsWell(context))
    return;
  if (total > context->lateScratch.bytes) {
    void *larger = kerfDeviceAllocate(context, total);
    if (!larger)
      return;
    free(context->lateScratch.memory);
    context->lateScratch = (Slot){larger, total};
  }
  context->scratch = context->lateScratch.memory;
  context->scratchBytes = bytes;
  clearHeaders(context);
}

/// Does this thread's share of the tasks, and then what is left of the next
/// few. Only call 0 looks at all shares, so it finishes the kernel even if no
/// other comes. The Python package's pool counts on that in the libraries of
/// every release.
static void work(void *argument, int32_t thread) {
  enum { NearShares = 4 };
  kerf_context *context = argument;
  void *scratch = scratchOf(context, thread);
  int32_t count = context->shareCount;
  for (int32_t i = 0; i < count && (thread == 0 || i < NearShares); ++i) {
    Share *share = &context->shares[(thread + i) % count];
    while (atomic_load_explicit(&share->next, memory_order_relaxed) <
           share->end) {
      int64_t task =
          atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
      if (task < share->end)
        context->kernel(context->buffers, context->dimensions, scratch, task);
    }
  }
}

static void workOnHostThread(void *argument, int32_t thread) {
  const kerf_context *context = argument;
  FloatMode own = kerfFloatMode();
  kerfSetFloatMode(context->floatMode);
  work(argument, thread);
  kerfSetFloatMode(own);
}

static void runTasks(kerf_context *context, Kernel *kernel,
                     void *const *buffers, int64_t taskCount) {
  int32_t threads =
      taskCount < context->threads ? (int32_t)taskCount : context->threads;
  if (threads <= 1) {
    for (int64_t task = 0; task < taskCount; ++task)
      kernel(buffers, context->dimensions, scratchOf(context, 0), task);
  } else {
    context->shareCount = threads;
    context->kernel = kernel;
    context->buffers = buffers;
    for (int32_t i = 0; i < threads; ++i) {
      atomic_store_explicit(&context->shares[i].next, taskCount * i / threads,
                            memory_order_relaxed);
      context->shares[i].end = taskCount * (i + 1) / threads;
    }
    const kerf_model *model = context->header.model;
    if (poolOf(model)) {
      kerfPoolRun(poolOf(model), work, context, threads);
    } else {
      context->floatMode = kerfFloatMode();
      model->options.parallel_for(model->options.user, workOnHostThread,
                                  context, threads);
    }
  }
}

void kerfLaunch(kerf_context *context, int64_t position, int64_t kernel,
                int64_t taskCount, void *const *buffers, int64_t bufferCount) {
  const ContextHeader *header = &context->header;
  if (*header->status != KERF_OK)
    return;
  double begin = header->kernelSeconds ? kerfSeconds() : 0;
  Kernel *code = ((Kernel *const *)header->model->program->kernels)[kernel];
  if (header->interceptor)
    header->interceptor->run(
        header->interceptor->user,
        &(KernelCall){position, code, taskCount, buffers, context->dimensions,
                      context->scratch, context->scratchBytes});
  else
    runTasks(context, code, buffers, taskCount);
  if (header->kernelSeconds)
    header->kernelSeconds[position] += kerfSeconds() - begin;
}

int64_t kerfIsWatched(kerf_context *context) {
  return context->header.observer || context->header.interceptor;
}

/// Each link gets the share of `seconds` that it had of the threads' work.
static void shareOut(kerf_context *context, const ChainRun *run, double seconds,
                     double *ofLinks) {
  double worked[MaxLinks] = {0}, total = 0;
  for (int64_t link = 0; link < run->call->linkCount; ++link) {
    for (int32_t thread = 0; thread < context->threads; ++thread)
      worked[link] += kerfChainSeconds(run, scratchOf(context, thread), link);
    total += worked[link];
  }
  for (int64_t link = 0; link < run->call->linkCount && total > 0; ++link)
    ofLinks[link] += seconds * worked[link] / total;
}

void kerfLaunchChain(kerf_context *context, int64_t position,
                     const ChainCall *call) {
  const ContextHeader *header = &context->header;
  if (*header->status != KERF_OK)
    return;
  ChainRun run = {call, (Kernel *const *)header->model->program->kernels,
                  context->scratchBytes, header->kernelSeconds != NULL};
  double begin = run.isTimed ? kerfSeconds() : 0;
  for (int32_t thread = 0; thread < context->threads; ++thread)
    kerfChainBegin(&run, scratchOf(context, thread));
  runTasks(context, kerfChainTask, (void *const *)&run, kerfChainTasks(call));
  if (header->kernelSeconds)
    shareOut(context, &run, kerfSeconds() - begin,
             header->kernelSeconds + position);
}

static kerf_status execute(kerf_context *context, void *const *tensors,
                           kerf_error *error) {
  const kerf_model *model = context->header.model;
  bool hasPool = poolOf(model) && kerfPoolAcquire(poolOf(model));
  context->threads = hasPool || !poolOf(model) ? model->options.threads : 1;
  kerf_status status = KERF_OK;
  context->header.status = &status;
  context->scratch = workspaceOf(context)->memory;
  clearHeaders(context);
  model->program->execute(context, tensors, context->dimensions,
                          scratchOf(context, model->options.threads),
                          kerfManifest.weights);
  if (hasPool)
    kerfPoolRelease(poolOf(model));
  reportFaults(context);
  context->header.status = NULL;
  return status;
}

kerf_status kerfRun(kerf_context *context, const kerf_tensor *inputs,
                    size_t inputCount, kerf_tensor *outputs, size_t outputCount,
                    kerf_error *error) {
  int64_t dimensions[kerfManifest.allDimensionCount + 1],
      sizes[kerfSizeCount()];
  kerf_status status =
      kerfPrepare(&context->header, inputs, inputCount, outputs, outputCount,
                  dimensions, sizes, error);
  if (status == KERF_OK)
    status = reserve(context, sizes, error);
  if (status != KERF_OK)
    return status;

  void *tensors[inputCount + outputCount];
  for (size_t i = 0; i < inputCount; ++i)
    tensors[i] = inputs[i].data;
  for (size_t i = 0; i < outputCount; ++i)
    tensors[inputCount + i] = outputs[i].data;
  context->dimensions = dimensions;
  status = execute(context, tensors, error);
  context->dimensions = NULL;
  return status;
}

kerf_status kerfEnqueue(kerf_context *context, void *stream,
                        const kerf_tensor *inputs, size_t inputCount,
                        kerf_tensor *outputs, size_t outputCount,
                        kerf_error *error) {
  return kerfRun(context, inputs, inputCount, outputs, outputCount, error);
}

kerf_status kerfWait(kerf_context *context, kerf_error *error) {
  return KERF_OK;
}

kerf_status kerfWaitForStream(kerf_context *context, void *stream,
                              kerf_error *error) {
  return KERF_OK;
}
