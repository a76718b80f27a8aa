// Any requests get replies. A library is code, which no check can make safe to
// run, so $KERF_FUZZ_LIBRARY stands in for each one that passes the loader's.

#include "autotune/Server.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
void *__real_dlopen(const char *path, int flags);

void *__wrap_dlopen(const char *path, int flags) {
  return __real_dlopen(strstr(path, "proc/") ? getenv("KERF_FUZZ_LIBRARY")
                                             : "no such library",
                       flags);
}

/// The fuzzer needs the timer for itself.
unsigned __wrap_alarm(unsigned seconds) { return 0; }
// NOLINTEND(bugprone-reserved-identifier)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  FILE *requests = fmemopen((void *)data, size, "r");
  kerfServe(requests);
  fclose(requests);
  return 0;
}
