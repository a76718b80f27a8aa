// Two threads on one core share its arithmetic units and its caches, which one
// kernel fills by itself. More threads than a control group's quota allows
// would be throttled in turn, and each would then hold up the rest.

#include "runtime/Affinity.h"
#include "runtime/Cpu.h"
#include "runtime/kerf.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PathBytes = 512 };

/// Leaves `text` empty if there is no such file.
static void readText(const char *folder, const char *name, char *text,
                     size_t room) {
  char path[PathBytes + 32];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t length = file < 0 ? 0 : read(file, text, room - 1);
  text[length > 0 ? length : 0] = '\0';
  if (file >= 0)
    close(file);
}

static uint64_t numberAt(const char *text) {
  uint64_t number = 0;
  while (*text >= '0' && *text <= '9')
    number = 10 * number + (*text++ - '0');
  return number;
}

/// The number that is a file's word at `position`. "max" and "-1" give 0.
static uint64_t readNumber(const char *folder, const char *name, int position) {
  char text[64];
  readText(folder, name, text, sizeof text);
  const char *next = text;
  while (position > 0 && *next)
    position -= *next++ == ' ';
  return numberAt(next);
}

/// Lowers `count` to the group's quota, which has a form in each of the two
/// versions of cgroups.
static uint64_t withinQuota(uint64_t count, const char *group) {
  uint64_t quota = readNumber(group, "cpu.max", 0) +
                   readNumber(group, "cpu.cfs_quota_us", 0);
  if (quota == 0)
    return count;
  uint64_t period = readNumber(group, "cpu.max", 1) +
                    readNumber(group, "cpu.cfs_period_us", 0);
  return quota < count * period ? (quota + period - 1) / period : count;
}

/// The cores that the process's CPUs are on. Each goes by its first CPU.
static uint64_t coreCount(void) {
  CpuSet allowed = kerfProcessCpus(), cores = {0};
  for (unsigned cpu = 0; cpu < 8 * sizeof allowed; ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof allowed, allowed.parts))
      continue;
    char folder[PathBytes], siblings[64];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%u/topology",
             cpu);
    readText(folder, "thread_siblings_list", siblings, sizeof siblings);
    CPU_SET_S(*siblings ? numberAt(siblings) : cpu, sizeof cores, cores.parts);
  }
  return CPU_COUNT_S(sizeof cores, cores.parts);
}

int32_t kerfCpuCount(void) {
  uint64_t count = coreCount();
  if (count == 0)
    return 1;

  // Each line is "number:controllers:path". The groups above bind as well.
  static const char root[] = "/sys/fs/cgroup";
  char lines[4096], group[PathBytes];
  readText("/proc/self", "cgroup", lines, sizeof lines);
  for (char *line = lines, *end = NULL; (end = strchr(line, '\n'));
       line = end + 1) {
    *end = '\0';
    char *controllers = strchr(line, ':');
    char *path = controllers ? strchr(++controllers, ':') : NULL;
    if (!path || (path > controllers && !strstr(controllers, "cpu")))
      continue;
    snprintf(group, sizeof group, "%s/%.*s%s", root, (int)(path - controllers),
             controllers, path + 1);
    for (; strlen(group) >= sizeof root; *strrchr(group, '/') = '\0')
      count = withinQuota(count, group);
  }
  return count < KERF_MAX_THREADS ? (int32_t)count : KERF_MAX_THREADS;
}
