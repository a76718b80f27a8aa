// Threads that help a caller with a job. They spin briefly, and then sleep.

#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Pool Pool;

/// Starts `threads - 1` helpers, or as many of them as the system allows.
/// `threads` is at most KERF_MAX_THREADS.
Pool *kerfPoolOpen(int32_t threads);
/// Starts the helpers that the pool lacks for `threads`. Jobs may run
/// meanwhile, but only one thread at a time may call this.
void kerfPoolGrow(Pool *pool, int32_t threads);
/// Whether it was opened before a `fork`, which left its helpers behind.
bool kerfPoolIsInherited(const Pool *pool);
void kerfPoolClose(Pool *pool);

/// Takes the pool, unless another caller has it.
bool kerfPoolAcquire(Pool *pool);
void kerfPoolRelease(Pool *pool);

/// Calls `work(argument, 0)`, and `work(argument, i)` on each helper `i` below
/// `count` that turns up before that returns. So call 0 must be able to finish
/// the job. In return, a helper that is asleep or lost to `fork` is not waited
/// for. One that has turned up is, even if it is then descheduled. Helpers work
/// in the caller's floating-point mode, and those from `count` on know nothing
/// of the job.
void kerfPoolRun(Pool *pool, void (*work)(void *, int32_t), void *argument,
                 int32_t count);

#ifdef __cplusplus
}
#endif
