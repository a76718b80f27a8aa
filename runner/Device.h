// The machine that kernels are timed on.

#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Names this kind of CPU, which is what a timing holds for.
void kerfDeviceName(char *name, size_t room);
/// Evicts `bytes` at `begin` from all caches.
void kerfEvict(const char *begin, size_t bytes);

#ifdef __cplusplus
}
#endif
