// Launches and copies wait in a list until the host needs a result. What has
// gathered by then is a stretch. As a whole it can be known again, and so be
// replayed as a graph; and it shows which of its commands are independent.

#pragma once

#include "runtime/cuda/Device.h"

/// Memory that a command touches: `count` runs of so many `bytes`, each `pitch`
/// after the one before.
typedef struct Region {
  const char *first;
  int64_t count, bytes, pitch, isWritten;
} Region;

enum { CopyCommand = -1 };

/// It has no padding, so that equal commands have equal bytes. Its regions come
/// after it, then a kernel's buffers, and then the model's dimensions.
typedef struct Command {
  /// Among the distinct ones; or `CopyCommand`, from its first region to its
  /// second.
  int64_t kernel;
  int64_t taskCount, regionCount, bufferCount;
  /// If it is null, the kernel takes that of whichever lane it comes to be in.
  char *scratch;
} Command;

typedef struct Commands {
  char *bytes;
  /// `open` is where the command starts that is being put together.
  size_t size, capacity, open, count;
} Commands;

/// Adds a region to the next command.
void kerfAddRegion(Commands *commands, Calls *calls, Region region);
/// Ends that command, and counts its regions.
void kerfAddCommand(Commands *commands, Calls *calls, Command command,
                    void *const *buffers, const int64_t *dimensions);
/// Keeps the regions of the next command.
void kerfClearCommands(Commands *commands);

static inline const Region *kerfRegionsOf(const Command *command) {
  return (const Region *)(command + 1);
}
static inline void *const *kerfBuffersOf(const Command *command) {
  return (void *const *)(kerfRegionsOf(command) + command->regionCount);
}
static inline const int64_t *kerfDimensionsOf(const Command *command) {
  return (const int64_t *)(kerfBuffersOf(command) + command->bufferCount);
}
static inline const Command *kerfNextCommand(const Command *command) {
  return (const Command *)(kerfDimensionsOf(command) +
                           kerfManifest.allDimensionCount);
}

/// Whether one of them writes what the other touches.
bool kerfConflict(const Command *a, const Command *b);
