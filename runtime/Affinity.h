// The CPUs that a process may run on. Linux keeps only a set for each thread.

#pragma once

#include <sched.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct CpuSet {
  cpu_set_t parts[8]; // Room for as many CPUs as Linux can have.
} CpuSet;

/// Those that any of its threads may run on, and those that OpenMP binds
/// threads to. So `taskset` narrows the set, but pinning one thread does not.
CpuSet kerfProcessCpus(void);

#ifdef __cplusplus
}
#endif
