// Threads that help a caller with a job. They spin briefly, and then sleep.

#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Pool Pool;

/// Starts `threads - 1` helpers, or as many of them as the system allows.
Pool *kerfPoolOpen(int32_t threads);
void kerfPoolClose(Pool *pool);

/// Takes the pool for a whole run, unless another caller has it.
bool kerfPoolAcquire(Pool *pool);
void kerfPoolRelease(Pool *pool);

/// Calls `work(argument, 0)`, and `work(argument, i)` on each helper `i` that
/// turns up before that returns. So any one call must be able to finish the
/// job. In return, a helper that is asleep, descheduled or lost to `fork`
/// delays nothing.
void kerfPoolRun(Pool *pool, void (*work)(void *, int32_t), void *argument);
