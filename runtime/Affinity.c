#include "runtime/Affinity.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

/// Thread 0 is the caller.
static void addCpusOfThread(pid_t thread, CpuSet *cpus) {
  CpuSet allowed;
  if (sched_getaffinity(thread, sizeof allowed, allowed.parts) == 0)
    CPU_OR_S(sizeof *cpus, cpus->parts, cpus->parts, allowed.parts);
}

static void addCpusOfAllThreads(CpuSet *cpus) {
  DIR *threads = opendir("/proc/self/task");
  if (!threads)
    return;
  for (const struct dirent *entry; (entry = readdir(threads));) {
    pid_t thread = 0;
    for (const char *digit = entry->d_name; *digit >= '0' && *digit <= '9';
         ++digit)
      thread = 10 * thread + (*digit - '0');
    addCpusOfThread(thread, cpus);
  }
  closedir(threads);
}

/// Wheels bring private copies of GNU OpenMP, under names of their own. Stops
/// at the first that was loaded, as later ones found the thread pinned already.
static int findGnuOpenMp(struct dl_phdr_info *library, size_t size,
                         void *path) {
  const char *name = strrchr(library->dlpi_name, '/');
  return name && strstr(name, "/libgomp") &&
         snprintf(path, PATH_MAX, "%s", library->dlpi_name);
}

/// With OMP_PROC_BIND, GNU OpenMP pins the thread that loads it, and later
/// threads inherit that. Its places are then the only record of the CPUs that
/// the process started with. Other OpenMP runtimes pin nothing until they run.
static void addCpusOfOpenMp(CpuSet *cpus) {
  char path[PATH_MAX];
  if (!dl_iterate_phdr(findGnuOpenMp, path))
    return;
  // To name dlopen would earn a warning when a program is linked with -static.
  __typeof__(dlopen) *openLibrary = dlsym(RTLD_DEFAULT, "dlopen");
  void *openMp = openLibrary(path, RTLD_LAZY | RTLD_NOLOAD);
  if (!openMp)
    return;
  int (*placeCount)(void) = dlsym(openMp, "omp_get_num_places");
  int (*cpuCountOf)(int) = dlsym(openMp, "omp_get_place_num_procs");
  void (*cpusOf)(int, int *) = dlsym(openMp, "omp_get_place_proc_ids");
  int places = placeCount && cpuCountOf && cpusOf ? placeCount() : 0;
  for (int place = 0; place < places; ++place) {
    int count = cpuCountOf(place), numbers[count + 1];
    cpusOf(place, numbers);
    for (int i = 0; i < count; ++i)
      CPU_SET_S(numbers[i], sizeof *cpus, cpus->parts);
  }
  dlclose(openMp);
}

CpuSet kerfProcessCpus(void) {
  CpuSet cpus = {0};
  addCpusOfThread(0, &cpus); // There may be no /proc.
  addCpusOfAllThreads(&cpus);
  addCpusOfOpenMp(&cpus);
  return cpus;
}
