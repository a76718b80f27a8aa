// The functions of kerf.h that have to do with state.

#pragma once

#include "runtime/Model.h"

/// `kerf_run`, which takes and gives the state like any other tensor.
__typeof__(kerf_run) kerfRunWithState;

__typeof__(kerf_session_open) kerfSessionOpen;
__typeof__(kerf_session_close) kerfSessionClose;
__typeof__(kerf_session_copy) kerfSessionCopy;
__typeof__(kerf_session_output_shapes) kerfSessionOutputShapes;
__typeof__(kerf_session_run) kerfSessionRun;
__typeof__(kerf_session_reset) kerfSessionReset;
__typeof__(kerf_session_length) kerfSessionLength;
__typeof__(kerf_session_truncate) kerfSessionTruncate;
__typeof__(kerf_session_get) kerfSessionGet;
__typeof__(kerf_session_set) kerfSessionSet;
