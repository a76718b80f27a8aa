// What the machine offers.

#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Whether both the CPU and the system support `feature`, by LLVM's name.
bool kerfCpuHas(const char *feature);
/// The number of cores that this process may run on, and has the quota for.
int32_t kerfCpuCount(void);

#ifdef __cplusplus
}
#endif
