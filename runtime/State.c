#include "runtime/State.h"

#include <stdlib.h>
#include <string.h>

/// The journal has `count` starts at `offset`, and then as many runs.
typedef struct Entry {
  int64_t part;
  size_t offset, count, runBytes;
} Entry;

static ContextHeader *headerOf(kerf_context *context) {
  return (ContextHeader *)context;
}

static Part *partOf(kerf_context *context, int64_t part) {
  return &headerOf(context)->state->parts[part];
}

static void lackMemory(kerf_context *context) {
  ContextHeader *header = headerOf(context);
  *header->status =
      kerfFail(header->error, KERF_OUT_OF_MEMORY, "no memory for the state");
}

State *kerfStateOf(kerf_context *context) {
  ContextHeader *header = headerOf(context);
  if (!header->state)
    header->state =
        calloc(1, sizeof(State) + kerfManifest.partCount * sizeof(Part));
  return header->state;
}

void kerfReleaseState(kerf_context *context) {
  State *state = headerOf(context)->state;
  if (!state)
    return;
  for (int64_t part = 0; part < kerfManifest.partCount; ++part) {
    kerfDeviceFree(context, state->parts[part].held.memory);
    kerfDeviceFree(context, state->parts[part].spare.memory);
  }
  kerfDeviceFree(context, state->journal.memory);
  free(state->entries);
  free(state);
}

//===- Starting -----------------------------------------------------------===//

/// The extent that an input outside of the state gives the dimension `symbol`.
static int64_t extentAmong(const kerf_tensor *inputs, const char *symbol,
                           int64_t otherwise) {
  for (int64_t i = 0; inputs && i < kerfManifest.inputCount; ++i) {
    const kerf_tensor_info *info = &kerfManifest.inputs[i];
    if (kerfManifest.partOfTensor[i] >= 0 || inputs[i].rank != info->rank)
      continue;
    for (int32_t axis = 0; axis < info->rank; ++axis)
      if (info->symbols[axis] && strcmp(info->symbols[axis], symbol) == 0)
        return inputs[i].shape[axis];
  }
  return otherwise;
}

kerf_tensor kerfDescribePart(const State *state, int64_t part,
                             const kerf_tensor *inputs) {
  if (state->parts[part].isStarted)
    return state->parts[part].now;
  const PartTable *table = &kerfManifest.parts[part];
  const kerf_tensor_info *info = &kerfManifest.inputs[table->info.input];
  kerf_tensor start = {.dtype = info->dtype, .rank = info->rank};
  for (int32_t axis = 0; axis < info->rank; ++axis)
    start.shape[axis] = table->startSymbols[axis]
                            ? extentAmong(inputs, table->startSymbols[axis],
                                          table->startExtents[axis])
                            : table->startExtents[axis];
  start.bytes = kerfBytesOf(&start);
  return start;
}

kerf_status kerfStartPart(kerf_context *context, int64_t part, kerf_tensor like,
                          kerf_error *error) {
  like.data = (void *)kerfManifest.parts[part].initial;
  return kerfLoadPart(context, part, &like, error);
}

//===- Copying in and out -------------------------------------------------===//

/// Copies a matrix of `rows` by `columns` runs, and transposes it.
typedef struct Transposition {
  void *to;
  const void *from; // Null for zeros.
  size_t rows, columns, runBytes;
} Transposition;

/// From the caller's layout of `tensor` to the one that is held.
static Transposition transpositionOf(int64_t part, const kerf_tensor *tensor) {
  int32_t grows = kerfManifest.parts[part].info.axis;
  Transposition copy = {NULL, NULL, 1, 1, kerf_dtype_bytes(tensor->dtype)};
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    if (axis < grows)
      copy.rows *= tensor->shape[axis];
    else if (axis == grows)
      copy.columns *= tensor->shape[axis];
    else
      copy.runBytes *= tensor->shape[axis];
  }
  return copy;
}

/// Either side may be on a GPU, so the runs are sorted on the host.
static void transpose(kerf_context *context, Transposition copy) {
  size_t bytes = copy.rows * copy.columns * copy.runBytes;
  if (bytes == 0 || !kerfIsWell(context))
    return;
  if (copy.from && (copy.rows == 1 || copy.columns == 1)) {
    kerfCopy(context, copy.to, copy.from, (int64_t)bytes);
    return;
  }
  char *sorted = calloc(2, bytes);
  if (!sorted) {
    lackMemory(context);
    return;
  }
  if (copy.from) {
    char *given = sorted + bytes;
    kerfCopy(context, given, copy.from, (int64_t)bytes);
    kerfDeviceFinish(context);
    for (size_t row = 0; row < copy.rows; ++row)
      for (size_t column = 0; column < copy.columns; ++column)
        memcpy(sorted + (column * copy.rows + row) * copy.runBytes,
               given + (row * copy.columns + column) * copy.runBytes,
               copy.runBytes);
  }
  kerfCopy(context, copy.to, sorted, (int64_t)bytes);
  kerfDeviceFinish(context);
  free(sorted);
}

static void trade(Part *part) {
  Slot held = part->held;
  part->held = part->spare;
  part->spare = held;
}

typedef struct Transfer {
  int64_t part;
  kerf_tensor tensor;
} Transfer;

/// A block that is too small is given up only once there is a larger one.
static void load(kerf_context *context, void *user) {
  const Transfer *transfer = user;
  Part *part = partOf(context, transfer->part);
  kerf_tensor now = transfer->tensor;
  now.bytes = kerfBytesOf(&now);
  Transposition copy = transpositionOf(transfer->part, &now);
  copy.from = now.data;
  copy.to = kerfGrow(context, &part->held, (int64_t)now.bytes,
                     part->isStarted ? part->now.bytes : 0);
  transpose(context, copy);
  now.data = NULL;
  if (kerfIsWell(context)) {
    part->now = now;
    part->isStarted = true;
  }
}

kerf_status kerfLoadPart(kerf_context *context, int64_t part,
                         const kerf_tensor *tensor, kerf_error *error) {
  return kerfWithDevice(context, load, &(Transfer){part, *tensor}, error);
}

static void store(kerf_context *context, void *user) {
  const Transfer *transfer = user;
  const Part *part = partOf(context, transfer->part);
  Transposition in = transpositionOf(transfer->part, &part->now);
  transpose(context, (Transposition){transfer->tensor.data, part->held.memory,
                                     in.columns, in.rows, in.runBytes});
}

kerf_status kerfStorePart(kerf_context *context, int64_t part, void *data,
                          kerf_error *error) {
  return kerfWithDevice(context, store, &(Transfer){part, {data}}, error);
}

static void copyParts(kerf_context *context, void *user) {
  const State *original = user;
  for (int64_t i = 0; i < kerfManifest.partCount; ++i) {
    const Part *from = &original->parts[i];
    Part *to = partOf(context, i);
    to->isStarted = from->isStarted;
    to->now = from->now;
    int64_t bytes = from->isStarted ? (int64_t)from->now.bytes : 0;
    kerfCopy(context, kerfGrow(context, &to->held, bytes, 0), from->held.memory,
             bytes);
  }
}

kerf_status kerfCopyState(kerf_context *to, const State *from,
                          kerf_error *error) {
  return kerfWithDevice(to, copyParts, (void *)from, error);
}

//===- A step -------------------------------------------------------------===//

void *kerfHeld(kerf_context *context, int64_t number, int64_t bytes) {
  Part *part = partOf(context, number);
  void *memory = kerfGrow(context, &part->held, bytes, part->filledBytes);
  if (kerfIsWell(context) && (size_t)bytes > part->filledBytes)
    part->filledBytes = bytes;
  return memory;
}

void *kerfSpare(kerf_context *context, int64_t part, int64_t bytes) {
  return kerfGrow(context, &partOf(context, part)->spare, bytes, 0);
}

void kerfKeep(kerf_context *context, int64_t number, const void *elements,
              const int64_t *shape) {
  Part *part = partOf(context, number);
  int32_t grows = kerfManifest.parts[number].info.axis;
  part->next = part->now;
  for (int32_t axis = 0; axis < part->next.rank; ++axis)
    part->next.shape[axis] = shape[axis == grows ? 0 : axis + (axis < grows)];
  part->next.bytes = kerfBytesOf(&part->next);
  part->isInSpare = elements != part->held.memory;
  if (part->isInSpare && elements != part->spare.memory)
    kerfCopy(context, kerfSpare(context, number, (int64_t)part->next.bytes),
             elements, (int64_t)part->next.bytes);
}

/// Whether any of `starts` may lie in `old`, and not in what a step has
/// appended to it. Those on a GPU are not worth waiting for.
static bool mayOverwrite(const kerf_tensor *old, const int64_t *starts,
                         int64_t count) {
  if (!kerfDeviceIsHost)
    return old->bytes > 0;
  for (int64_t i = 0; i < count; ++i)
    if (starts[i] * kerf_dtype_bytes(old->dtype) < old->bytes)
      return true;
  return false;
}

void kerfJournal(kerf_context *context, const void *held, const int64_t *starts,
                 const void *before, int64_t count, int64_t runBytes) {
  State *state = headerOf(context)->state;
  Entry entry = {0, state->journalBytes, count, runBytes};
  while (entry.part < kerfManifest.partCount &&
         state->parts[entry.part].held.memory != held)
    ++entry.part;
  if (entry.part == kerfManifest.partCount || count * runBytes == 0 ||
      !kerfIsWell(context) ||
      !mayOverwrite(&state->parts[entry.part].now, starts, count))
    return;
  if (state->entryCount == state->entryRoom) {
    size_t room = 2 * state->entryRoom + kerfManifest.partCount;
    Entry *more = realloc(state->entries, room * sizeof(Entry));
    if (!more) {
      lackMemory(context);
      return;
    }
    state->entries = more;
    state->entryRoom = room;
  }
  int64_t startBytes = count * (int64_t)sizeof *starts,
          end = (int64_t)entry.offset + startBytes + count * runBytes;
  char *journal = kerfGrow(context, &state->journal, end, entry.offset);
  if (!kerfIsWell(context))
    return;
  kerfCopy(context, journal + entry.offset, starts, startBytes);
  kerfCopy(context, journal + entry.offset + startBytes, before,
           count * runBytes);
  state->journalBytes = end;
  state->entries[state->entryCount++] = entry;
}

static void undo(kerf_context *context, void *user) {
  State *state = user;
  for (size_t i = state->entryCount; i-- > 0;) {
    Entry entry = state->entries[i];
    const Part *part = &state->parts[entry.part];
    const char *starts = (char *)state->journal.memory + entry.offset,
               *runs = starts + entry.count * sizeof(int64_t);
    for (size_t run = 0; run < entry.count; ++run) {
      int64_t start =
          kerfRead(context, (const int64_t *)(starts + run * sizeof(int64_t)));
      size_t offset = start * kerf_dtype_bytes(part->now.dtype);
      if (offset < part->now.bytes) // Else it is in what the step appended.
        kerfCopy(context, (char *)part->held.memory + offset,
                 runs + run * entry.runBytes, (int64_t)entry.runBytes);
    }
  }
}

kerf_status kerfStep(kerf_context *context, const kerf_tensor *inputs,
                     kerf_tensor *outputs, kerf_error *error) {
  State *state = headerOf(context)->state;
  state->entryCount = state->journalBytes = 0;
  for (int64_t i = 0; i < kerfManifest.partCount; ++i)
    state->parts[i].filledBytes = state->parts[i].now.bytes;
  kerf_status status = kerfRun(context, inputs, kerfManifest.inputCount,
                               outputs, kerfManifest.outputCount, error);
  if (status != KERF_OK) {
    if (state->entryCount > 0)
      kerfWithDevice(context, undo, state, NULL);
    return status;
  }
  for (int64_t i = 0; i < kerfManifest.partCount; ++i) {
    Part *part = &state->parts[i];
    part->now = part->next;
    if (part->isInSpare)
      trade(part);
  }
  return KERF_OK;
}
