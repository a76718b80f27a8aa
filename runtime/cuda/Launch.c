#include "runtime/cuda/Launch.h"

/// The driver's form of `view`, which is of 16-bit elements.
static void encode(Calls *calls, const TensorView *view, void *const *buffers,
                   CudaTensorMap *map) {
  char *address = (char *)buffers[view->input] + view->offset;
  uint64_t extents[MaxViewRank], strides[MaxViewRank];
  uint32_t box[MaxViewRank], steps[MaxViewRank];
  int lower[MaxViewRank], upper[MaxViewRank];
  for (int64_t i = 0; i < view->rank; ++i) {
    const ViewAxis *axis = &view->axes[i];
    extents[i] = axis->extent;
    strides[i] = axis->stride;
    box[i] = axis->box;
    steps[i] = axis->step;
    lower[i] = (int)axis->lower;
    upper[i] = (int)axis->upper;
  }
  if (view->pixels > 0)
    CU(calls, cuTensorMapEncodeIm2col, map, CudaMapOfHalfWords, view->rank,
       address, extents, strides + 1, lower + 1, upper + 1, box[0],
       view->pixels, steps, 0, CudaSwizzle128, CudaFetch128, 0);
  else
    CU(calls, cuTensorMapEncodeTiled, map, CudaMapOfHalfWords, view->rank,
       address, extents, strides + 1, box, steps, 0, CudaSwizzle128,
       CudaFetch128, 0);
}

void kerfLaunchOn(CudaStream stream, Calls *calls, const Resources *resources,
                  int64_t number, int64_t taskCount, Arguments arguments) {
  const DeviceKernel *kernel = &resources->program->kernels[number];
  const LoadedKernel *loaded = &resources->kernels[number];
  if (taskCount > INT32_MAX)
    kerfDriverFail(
        calls, KERF_INVALID_ARGUMENT,
        "inputs of these shapes need more blocks than a GPU can launch");

  int64_t phase = 0;
  void *parameters[arguments.bufferCount + 4 + kerfManifest.allDimensionCount +
                   MaxViews],
      **next = parameters;
  for (int64_t i = 0; i < arguments.bufferCount; ++i)
    *next++ = (void *)&arguments.buffers[i];
  *next++ = (void *)&arguments.scratch;
  *next++ = (void *)&arguments.counters;
  *next++ = (void *)&arguments.faults;
  *next++ = &phase;
  for (int64_t i = 0; i < kerfManifest.allDimensionCount; ++i)
    *next++ = (void *)&arguments.dimensions[i];
  TensorView views[MaxViews];
  CudaTensorMap maps[MaxViews];
  if (kernel->describeViews)
    kernel->describeViews(arguments.dimensions, views);
  for (int64_t i = 0; i < kernel->viewCount; ++i) {
    encode(calls, &views[i], arguments.buffers, &maps[i]);
    *next++ = &maps[i];
  }

  CudaLaunchAttribute attributes[2];
  CudaLaunch launch = {
      .grid = {taskCount < loaded->maxBlocks ? taskCount : loaded->maxBlocks, 1,
               1},
      .block = {kernel->threads, 1, 1},
      .sharedBytes = kernel->sharedBytes,
      .stream = stream,
      .attributes = attributes};
  if (kernel->clusterBlocks > 1)
    attributes[launch.attributeCount++] = (CudaLaunchAttribute){
        .id = CudaLaunchCluster, .value = {kernel->clusterBlocks, 1, 1}};
  unsigned always = launch.attributeCount;
  attributes[always] =
      (CudaLaunchAttribute){.id = CudaLaunchEarly, .value = {1}};
  for (; phase < kernel->phases; ++phase) {
    launch.attributeCount = always + (resources->program->startsEarly &&
                                      (arguments.mayStartEarly || phase > 0));
    CU(calls, cuLaunchKernelEx, &launch, loaded->function, parameters, NULL);
  }
}
