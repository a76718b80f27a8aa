// The state that a context holds, and how a step changes it.
//
// A part has the axis that grows first, so its past is the start of its future.
// A step appends to it, or writes what is to replace it into a spare block, or
// notes in a journal what it overwrites. So a failed step can always go back.

#pragma once

#include "runtime/Model.h"

/// A shape is the caller's, however the part is held.
typedef struct Part {
  Slot held, spare;
  /// If not, it has no elements yet, and the next step makes it up.
  bool isStarted;
  kerf_tensor now; // With no data.

  // Of the step in progress.
  size_t filledBytes; // Of `held`.
  kerf_tensor next;
  bool isInSpare;
} Part;

struct State {
  Slot journal;
  size_t journalBytes;
  struct Entry *entries;
  size_t entryCount, entryRoom;
  Part parts[];
};

/// Null if there is no memory for it.
State *kerfStateOf(kerf_context *context);
void kerfReleaseState(kerf_context *context);

/// What `part` is, or else what it would start as beside `inputs`. Those are
/// all of the model's, or null.
kerf_tensor kerfDescribePart(const State *state, int64_t part,
                             const kerf_tensor *inputs);

/// These two copy between the caller's layout and the one that is held.
/// `tensor` has been checked. Null data stands for zeros.
kerf_status kerfLoadPart(kerf_context *context, int64_t part,
                         const kerf_tensor *tensor, kerf_error *error);
kerf_status kerfStorePart(kerf_context *context, int64_t part, void *data,
                          kerf_error *error);
/// Gives `part` the elements that it starts with, in the shape of `like`.
kerf_status kerfStartPart(kerf_context *context, int64_t part, kerf_tensor like,
                          kerf_error *error);
kerf_status kerfCopyState(kerf_context *to, const State *from,
                          kerf_error *error);

/// Runs the model, and moves on to its next state unless it fails. All parts
/// must have started.
kerf_status kerfStep(kerf_context *context, const kerf_tensor *inputs,
                     kerf_tensor *outputs, kerf_error *error);
