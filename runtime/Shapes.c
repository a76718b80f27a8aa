// Checks the caller's tensors against the model.

#include "runtime/Model.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

typedef struct Text {
  char characters[160];
} Text;

/// `float32[batch, 3]`, cut short if need be.
static Text describe(int32_t dtype, int32_t rank, const int64_t *shape,
                     const char *const *symbols) {
  Text text;
  const char *name = kerf_dtype_name(dtype);
  size_t room = sizeof text.characters;
  size_t used = snprintf(text.characters, room, "%s[", name ? name : "unknown");
  for (int32_t axis = 0; axis < rank && axis < KERF_MAX_RANK && used < room;
       ++axis) {
    char *end = text.characters + used;
    const char *comma = axis > 0 ? ", " : "";
    used += symbols && symbols[axis]
                ? snprintf(end, room - used, "%s%s", comma, symbols[axis])
                : snprintf(end, room - used, "%s%" PRId64, comma, shape[axis]);
  }
  if (used < room)
    snprintf(text.characters + used, room - used, "]");
  return text;
}

static kerf_status bindDimension(const kerf_tensor_info *input,
                                 const char *name, int64_t size,
                                 int64_t *dimensions, kerf_error *error) {
  int64_t slot = 0;
  while (strcmp(kerfManifest.dimensions[slot].name, name) != 0)
    ++slot;
  const Dimension *dimension = &kerfManifest.dimensions[slot];
  if (size < dimension->min || size > dimension->max)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "input '%.200s' has %s = %" PRId64
                    ", but it must be from %" PRId64 " to %" PRId64,
                    input->name, name, size, dimension->min, dimension->max);
  if (dimensions[slot] >= 0 && dimensions[slot] != size)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "input '%.200s' has %s = %" PRId64 ", but it was %" PRId64
                    " before",
                    input->name, name, size, dimensions[slot]);
  dimensions[slot] = size;
  return KERF_OK;
}

static kerf_status bindInput(const kerf_tensor *given,
                             const kerf_tensor_info *wanted,
                             int64_t *dimensions, kerf_error *error) {
  bool fits = given->dtype == wanted->dtype && given->rank == wanted->rank;
  for (int32_t axis = 0; fits && axis < wanted->rank; ++axis)
    fits = wanted->symbols[axis] || given->shape[axis] == wanted->shape[axis];
  if (!fits)
    return kerfFail(
        error, KERF_INVALID_ARGUMENT, "input '%.200s' is %s, but must be %s",
        wanted->name,
        describe(given->dtype, given->rank, given->shape, NULL).characters,
        describe(wanted->dtype, wanted->rank, wanted->shape, wanted->symbols)
            .characters);
  kerf_status status = KERF_OK;
  for (int32_t axis = 0; status == KERF_OK && axis < wanted->rank; ++axis)
    if (wanted->symbols[axis])
      status = bindDimension(wanted, wanted->symbols[axis], given->shape[axis],
                             dimensions, error);
  return status;
}

kerf_status kerfCheckShape(const kerf_tensor *given, size_t position,
                           kerf_error *error) {
  int64_t dimensions[kerfManifest.dimensionCount + 1];
  memset(dimensions, -1, sizeof dimensions);
  return bindInput(given, &kerfManifest.inputs[position], dimensions, error);
}

/// Says which `requirement` the `dimensions` fail.
static kerf_status refuse(const char *requirement, const int64_t *dimensions,
                          kerf_error *error) {
  kerfFail(error, KERF_INVALID_ARGUMENT, "%s", requirement);
  for (int64_t slot = 0; error && slot < kerfManifest.dimensionCount; ++slot) {
    size_t used = strlen(error->message);
    snprintf(error->message + used, sizeof error->message - used,
             "%s %s = %" PRId64, slot == 0 ? ", but" : ",",
             kerfManifest.dimensions[slot].name, dimensions[slot]);
  }
  return KERF_INVALID_ARGUMENT;
}

size_t kerfSizeCount(void) {
  size_t count = FirstExtentSlot;
  for (int64_t i = 0; i < kerfManifest.outputCount; ++i)
    count += kerfManifest.outputs[i].rank;
  return count;
}

kerf_status kerfMeasure(const kerf_model *model, const kerf_tensor *inputs,
                        size_t inputCount, const kerf_tensor *outputs,
                        size_t outputCount, int64_t *dimensions, int64_t *sizes,
                        kerf_error *error) {
  if ((int64_t)inputCount != kerfManifest.inputCount ||
      (int64_t)outputCount != kerfManifest.outputCount)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "got %zu inputs and %zu outputs, but the model has %" PRId64
                    " and %" PRId64,
                    inputCount, outputCount, kerfManifest.inputCount,
                    kerfManifest.outputCount);
  if ((inputCount > 0 && !inputs) || !outputs)
    return kerfFail(error, KERF_INVALID_ARGUMENT, "the list of %s is NULL",
                    outputs ? "inputs" : "outputs");

  // An input's dimension is -1 until it is bound. A late one needs a value too,
  // as a GPU passes it to each launch, even before it is known.
  for (int64_t slot = 0; slot < kerfManifest.allDimensionCount; ++slot)
    dimensions[slot] = slot < kerfManifest.dimensionCount ? -1 : 0;
  for (size_t i = 0; i < inputCount; ++i) {
    kerf_status status =
        bindInput(&inputs[i], &kerfManifest.inputs[i], dimensions, error);
    if (status != KERF_OK)
      return status;
  }
  const char *unmet = model->program->measure(dimensions, sizes);
  return unmet ? refuse(unmet, dimensions, error) : KERF_OK;
}

void kerfDescribeOutputs(const int64_t *sizes, kerf_tensor *outputs) {
  const int64_t *extent = sizes + FirstExtentSlot;
  for (int64_t i = 0; i < kerfManifest.outputCount; ++i) {
    outputs[i].dtype = kerfManifest.outputs[i].dtype;
    outputs[i].rank = kerfManifest.outputs[i].rank;
    for (int32_t axis = 0; axis < outputs[i].rank; ++axis)
      outputs[i].shape[axis] = *extent++;
  }
}

static bool isLate(const kerf_tensor *tensor) {
  for (int32_t axis = 0; axis < tensor->rank; ++axis)
    if (tensor->shape[axis] == LateExtent)
      return true;
  return false;
}

size_t kerfBytesOf(const kerf_tensor *tensor) {
  if (isLate(tensor))
    return 0;
  size_t bytes = kerf_dtype_bytes(tensor->dtype);
  for (int32_t axis = 0; axis < tensor->rank; ++axis)
    if (__builtin_mul_overflow(bytes, tensor->shape[axis], &bytes))
      return SIZE_MAX;
  return bytes;
}

kerf_status kerfCheckBuffer(const char *role, const char *name,
                            const kerf_tensor *tensor, kerf_error *error) {
  size_t needed = kerfBytesOf(tensor);
  if (needed == 0)
    return KERF_OK;
  if (!tensor->data)
    return kerfFail(error, KERF_INVALID_ARGUMENT, "%s '%.200s' has NULL data",
                    role, name);
  if (tensor->bytes < needed || needed == SIZE_MAX)
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "%s '%.200s' has %zu bytes, but its shape needs %zu", role,
                    name, tensor->bytes, needed);
  if ((uintptr_t)tensor->data & (kerf_dtype_bytes(tensor->dtype) - 1))
    return kerfFail(error, KERF_INVALID_ARGUMENT,
                    "%s '%.200s' is not aligned for %s", role, name,
                    kerf_dtype_name(tensor->dtype));
  return KERF_OK;
}

/// An output of late shape may come to fill all the room that it was given.
static size_t reachOf(const kerf_tensor *tensor) {
  if (!tensor->data)
    return 0;
  return isLate(tensor) ? tensor->bytes : kerfBytesOf(tensor);
}

typedef struct Range {
  uintptr_t begin, end;
} Range;

/// An empty one overlaps nothing.
static Range rangeOf(const kerf_tensor *tensor) {
  size_t bytes = reachOf(tensor);
  uintptr_t begin = bytes > 0 ? (uintptr_t)tensor->data : 0;
  return (Range){begin, begin + bytes};
}

/// Whether the last of `count` ranges overlaps an earlier one. It may overlap
/// number `allowed`, if the two begin together; -1 allows none.
static bool overlapsAny(const Range *ranges, int64_t count, int64_t allowed) {
  Range last = ranges[count - 1];
  int64_t overlaps = 0;
  for (int64_t i = 0; i < count - 1; ++i)
    overlaps += (last.begin < ranges[i].end) & (ranges[i].begin < last.end);
  return overlaps > (allowed >= 0 && ranges[allowed].begin == last.begin);
}

static kerf_status checkBuffers(const kerf_tensor *inputs,
                                const kerf_tensor *outputs, bool hasLender,
                                kerf_error *error) {
  kerf_status status = KERF_OK;
  const int64_t *parts = kerfManifest.partOfTensor;
  int64_t inputCount = kerfManifest.inputCount;
  // A training step has hundreds of tensors, and each pair is compared.
  Range ranges[inputCount + kerfManifest.outputCount];
  for (int64_t i = 0; status == KERF_OK && i < inputCount; ++i) {
    if (parts[i] < 0)
      status = kerfCheckBuffer("input", kerfManifest.inputs[i].name, &inputs[i],
                               error);
    ranges[i] = rangeOf(&inputs[i]);
  }
  for (int64_t i = 0; status == KERF_OK && i < kerfManifest.outputCount; ++i) {
    ranges[inputCount + i] = rangeOf(&outputs[i]);
    if (parts[inputCount + i] >= 0 || (hasLender && !outputs[i].data))
      continue;
    const char *name = kerfManifest.outputs[i].name;
    status = kerfCheckBuffer("output", name, &outputs[i], error);
    if (status == KERF_OK &&
        overlapsAny(ranges, inputCount + i + 1, kerfManifest.overwritten[i]))
      status = kerfFail(error, KERF_INVALID_ARGUMENT,
                        "output '%.200s' overlaps another tensor", name);
  }
  return status;
}

kerf_status kerfPrepare(ContextHeader *context, const kerf_tensor *inputs,
                        size_t inputCount, kerf_tensor *outputs,
                        size_t outputCount, int64_t *dimensions, int64_t *sizes,
                        kerf_error *error) {
  kerf_status status = kerfMeasure(context->model, inputs, inputCount, outputs,
                                   outputCount, dimensions, sizes, error);
  if (status != KERF_OK)
    return status;
  kerfDescribeOutputs(sizes, outputs);
  context->error = error;
  context->outputs = outputs;
  context->draws = 0;
  if (context->kernelSeconds)
    memset(context->kernelSeconds, 0,
           kerfManifest.kernelCount * sizeof(double));
  return checkBuffers(inputs, outputs, context->lender != NULL, error);
}

kerf_status kerfReportFault(const Fault *fault, kerf_error *error) {
  return kerfFail(error, KERF_INDEX_OUT_OF_RANGE,
                  "%s: index %" PRId64
                  " is out of range for an axis of extent %" PRId64,
                  fault->node, fault->index, fault->extent);
}
