#include "runtime/cuda/Commands.h"

#include <stdlib.h>
#include <string.h>

static void append(Commands *commands, Calls *calls, const void *data,
                   size_t bytes) {
  size_t size = commands->size + bytes;
  if (size > commands->capacity) {
    char *larger = realloc(commands->bytes, 2 * size);
    if (!larger) {
      kerfDriverFail(calls, KERF_OUT_OF_MEMORY, "no memory for the launches");
      return;
    }
    commands->bytes = larger;
    commands->capacity = 2 * size;
  }
  if (bytes > 0)
    memcpy(commands->bytes + commands->size, data, bytes);
  commands->size = size;
}

static void begin(Commands *commands, Calls *calls) {
  if (commands->size == commands->open)
    append(commands, calls, &(Command){0}, sizeof(Command));
}

void kerfAddRegion(Commands *commands, Calls *calls, Region region) {
  begin(commands, calls);
  if (region.count > 0 && region.bytes > 0)
    append(commands, calls, &region, sizeof region);
}

void kerfAddCommand(Commands *commands, Calls *calls, Command command,
                    void *const *buffers, const int64_t *dimensions) {
  begin(commands, calls);
  command.regionCount =
      (int64_t)((commands->size - commands->open - sizeof command) /
                sizeof(Region));
  append(commands, calls, (const void *)buffers,
         command.bufferCount * sizeof *buffers);
  append(commands, calls, dimensions,
         kerfManifest.allDimensionCount * sizeof *dimensions);
  if (calls->status != KERF_OK || command.taskCount <= 0) {
    commands->size = commands->open;
    return;
  }
  memcpy(commands->bytes + commands->open, &command, sizeof command);
  commands->open = commands->size;
  ++commands->count;
}

void kerfClearCommands(Commands *commands) {
  commands->size -= commands->open;
  if (commands->size > 0)
    memmove(commands->bytes, commands->bytes + commands->open, commands->size);
  commands->open = commands->count = 0;
}

static uintptr_t endOf(const Region *region) {
  return (uintptr_t)region->first + (region->count - 1) * region->pitch +
         region->bytes;
}

static bool overlap(const Region *a, const Region *b) {
  if ((uintptr_t)a->first > (uintptr_t)b->first)
    return overlap(b, a);
  if (endOf(a) <= (uintptr_t)b->first)
    return false;
  if (a->count == 1 || a->pitch != b->pitch)
    return true;
  // Windows of one buffer lie side by side in each of its rows.
  int64_t column =
      (int64_t)((uintptr_t)b->first - (uintptr_t)a->first) % a->pitch;
  return column < a->bytes || column + b->bytes > a->pitch;
}

bool kerfConflict(const Command *a, const Command *b) {
  for (int64_t i = 0; i < a->regionCount; ++i) {
    for (int64_t j = 0; j < b->regionCount; ++j) {
      const Region *x = kerfRegionsOf(a) + i, *y = kerfRegionsOf(b) + j;
      if ((x->isWritten || y->isWritten) && overlap(x, y))
        return true;
    }
  }
  return false;
}
