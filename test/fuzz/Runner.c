// Any requests get replies. A library is code, which no check can make safe to
// run, so $KERF_FUZZ_LIBRARY stands in for each one that passes the loader's.

#include "runner/Server.h"
#include "runtime/Pool.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
void *__real_dlopen(const char *path, int flags);
Pool *__real_kerfPoolOpen(int32_t threads);
int __real_clock_gettime(clockid_t clock, struct timespec *time);

void *__wrap_dlopen(const char *path, int flags) {
  return __real_dlopen(strstr(path, "proc/") ? getenv("KERF_FUZZ_LIBRARY")
                                             : "no such library",
                       flags);
}

/// The fuzzer needs the timer for itself.
unsigned __wrap_alarm(unsigned seconds) { return 0; }

// Without that alarm, a valid request can keep a thousand threads spinning for
// minutes. So few helpers start, and each look at the clock takes 1 ms off the
// waits.
Pool *__wrap_kerfPoolOpen(int32_t threads) {
  return __real_kerfPoolOpen(threads < 3 ? threads : 3);
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
  static _Atomic long looks;
  if (clock != CLOCK_MONOTONIC)
    return __real_clock_gettime(clock, time);
  long now = ++looks;
  *time = (struct timespec){now / 1000, now % 1000 * 1000000};
  return 0;
}
// NOLINTEND(bugprone-reserved-identifier)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  FILE *requests = fmemopen((void *)data, size, "r");
  kerfServe(requests);
  fclose(requests);
  return 0;
}
