// What `execute` calls on either target, mostly for sizes that depend on data.

#include "runtime/Model.h"

#include "runtime/Random.h"
#include "runtime/State.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

static ContextHeader *headerOf(kerf_context *context) {
  return (ContextHeader *)context;
}

int64_t kerfIsWell(kerf_context *context) {
  return *headerOf(context)->status == KERF_OK;
}

void kerfRequire(kerf_context *context, int64_t holds, const char *message,
                 int64_t found) {
  ContextHeader *header = headerOf(context);
  if (!holds && kerfIsWell(context))
    *header->status = kerfFail(header->error, KERF_INVALID_ARGUMENT,
                               "%s, but it is %" PRId64, message, found);
}

int64_t kerfMultiply(kerf_context *context, int64_t bytes, int64_t extent) {
  int64_t product = 0;
  if (bytes == 0 || extent == 0)
    return 0;
  return bytes < 0 || extent < 0 ||
                 __builtin_mul_overflow(bytes, extent, &product)
             ? -1
             : product;
}

static void lackMemory(ContextHeader *header, int64_t bytes) {
  *header->status = kerfFail(header->error, KERF_OUT_OF_MEMORY,
                             "cannot allocate %" PRId64
                             " bytes for a size that depends on data",
                             bytes);
}

/// The device's slots, and then one of host memory for each output. Null if
/// there is no memory for them.
static Slot *allSlots(ContextHeader *header) {
  if (!header->slots)
    header->slots =
        calloc(kerfManifest.slotCount + kerfManifest.outputCount, sizeof(Slot));
  return header->slots;
}

/// The same within a run; null once that has failed.
static Slot *slotsOf(kerf_context *context) {
  ContextHeader *header = headerOf(context);
  if (kerfIsWell(context) && !allSlots(header))
    lackMemory(header, sizeof(Slot));
  return kerfIsWell(context) ? header->slots : NULL;
}

/// Blocks that grow side by side leave holes that none of them can use, and the
/// heap would keep those in memory.
static void releasePages(const Slot *slot) {
  enum { LargestPage = 1 << 16 };
  size_t before = -(uintptr_t)slot->memory % LargestPage;
  if (slot->bytes >= before + LargestPage)
    madvise((char *)slot->memory + before,
            (slot->bytes - before) / LargestPage * LargestPage, MADV_DONTNEED);
}

void *kerfGrow(kerf_context *context, Slot *slot, int64_t bytes, size_t kept) {
  if (!kerfIsWell(context))
    return NULL;
  if (bytes < 0 || bytes > PTRDIFF_MAX / 2) {
    lackMemory(headerOf(context), bytes);
  } else if ((size_t)bytes > slot->bytes) {
    // A stack or a cache grows by a slice at a time.
    size_t room =
        (size_t)bytes > 2 * slot->bytes ? (size_t)bytes : 2 * slot->bytes;
    void *larger = kerfDeviceAllocate(context, room);
    if (!larger)
      return NULL;
    kerfCopy(context, larger, slot->memory, (int64_t)kept);
    if (kerfDeviceIsHost)
      releasePages(slot);
    kerfDeviceFree(context, slot->memory);
    *slot = (Slot){larger, room};
  }
  return slot->memory;
}

void *kerfAcquire(kerf_context *context, int64_t number, int64_t bytes) {
  Slot *slots = slotsOf(context);
  return slots ? kerfGrow(context, &slots[number], bytes, slots[number].bytes)
               : NULL;
}

void kerfTradeSlots(kerf_context *context, int64_t first, int64_t second) {
  Slot *slots = slotsOf(context);
  if (!slots)
    return;
  Slot held = slots[first];
  slots[first] = slots[second];
  slots[second] = held;
}

void kerfShow(kerf_context *context, int64_t position, const char *first,
              int64_t count, int64_t bytes, int64_t pitch) {
  ContextHeader *header = headerOf(context);
  if (!header->observer || !kerfIsWell(context))
    return;
  char *elements = malloc(count * bytes + 1);
  if (!elements)
    *header->status = kerfFail(header->error, KERF_OUT_OF_MEMORY,
                               "no memory for the observer");
  for (int64_t run = 0; elements && run < count; ++run)
    kerfCopy(context, elements + run * bytes, first + run * pitch, bytes);
  kerfDeviceFinish(context);
  if (kerfIsWell(context))
    header->observer(header->observerUser, position, elements);
  free(elements);
}

int64_t kerfRead(kerf_context *context, const int64_t *scalar) {
  int64_t value = 0;
  kerfCopy(context, &value, scalar, sizeof value);
  kerfDeviceFinish(context);
  return value;
}

int64_t kerfDraw(kerf_context *context, int64_t hasSeed, int64_t seed) {
  ContextHeader *header = headerOf(context);
  kerf_model *model = (kerf_model *)header->model;
  if (header->draws == 0)
    header->run = __atomic_fetch_add(&model->runs, 1, __ATOMIC_RELAXED);
  return kerfRandomBits(hasSeed && !model->isSeeded ? (uint64_t)seed
                                                    : model->seed,
                        header->run, header->draws++);
}

/// Null unless that is where a slot begins, in memory that the caller can read.
static Slot *hostSlotAt(ContextHeader *header, const void *memory) {
  for (int64_t i = 0; kerfDeviceIsHost && memory && i < kerfManifest.slotCount;
       ++i)
    if (header->slots[i].memory == memory)
      return &header->slots[i];
  return NULL;
}

bool kerfIsLent(kerf_context *context, int64_t position, const void *memory) {
  const Slot *slots = headerOf(context)->slots;
  return slots && slots[kerfManifest.slotCount + position].memory == memory;
}

void *kerfLend(kerf_context *context, int64_t position, size_t bytes) {
  Slot *slots = allSlots(headerOf(context));
  if (!slots)
    return NULL;
  Slot *own = &slots[kerfManifest.slotCount + position];
  if (bytes >= own->bytes) {
    free(own->memory);
    own->memory = malloc(bytes + 1);
    own->bytes = own->memory ? bytes + 1 : 0;
  }
  return own->memory;
}

void *kerfBorrow(kerf_context *context, int64_t position, void *given) {
  ContextHeader *header = headerOf(context);
  if (given || !header->lender || !kerfIsWell(context))
    return given;
  kerf_tensor *output = &header->outputs[position];
  if (!output->data && output->bytes > 0) {
    output->data = header->lender->provide(header->lender->user, position);
    if (!output->data)
      *header->status = kerfFail(header->error, KERF_OUT_OF_MEMORY,
                                 "no memory for output '%.200s'",
                                 kerfManifest.outputs[position].name);
  }
  return output->data;
}

void kerfGiveBack(kerf_context *context, int64_t input) {
  const Lender *lender = headerOf(context)->lender;
  if (lender && kerfIsWell(context))
    lender->takeBack(lender->user, input);
}

void kerfDeliver(kerf_context *context, int64_t position, const void *elements,
                 const int64_t *shape) {
  ContextHeader *header = headerOf(context);
  if (!slotsOf(context))
    return;
  kerf_tensor *output = &header->outputs[position];
  for (int32_t axis = 0; axis < output->rank; ++axis)
    output->shape[axis] = shape[axis];
  size_t bytes = kerfBytesOf(output);
  Slot *own = &header->slots[kerfManifest.slotCount + position];
  if (!output->data || output->data == own->memory) {
    // A trade copies nothing, and keeps the next run from writing where the
    // caller may have its input.
    Slot *slot = hostSlotAt(header, elements);
    if (slot) {
      Slot lent = *slot;
      *slot = *own;
      *own = lent;
      output->data = own->memory;
      output->bytes = bytes;
      return;
    }
    output->data = kerfLend(context, position, bytes);
    output->bytes = output->data ? bytes : 0;
    if (!output->data)
      lackMemory(header, (int64_t)bytes);
  } else if (output->bytes < bytes) {
    *header->status =
        kerfFail(header->error, KERF_OUTPUT_TOO_SMALL,
                 "output '%.200s' has %zu bytes, but came to need %zu",
                 kerfManifest.outputs[position].name, output->bytes, bytes);
  }
  kerfCopy(context, output->data, elements, (int64_t)bytes);
}

void kerfReleaseSlots(kerf_context *context) {
  Slot *slots = headerOf(context)->slots;
  for (int64_t i = 0; slots && i < kerfManifest.slotCount; ++i)
    kerfDeviceFree(context, slots[i].memory);
  for (int64_t i = 0; slots && i < kerfManifest.outputCount; ++i)
    free(slots[kerfManifest.slotCount + i].memory);
  free(slots);
  kerfReleaseState(context);
}
