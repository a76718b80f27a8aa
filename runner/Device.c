#include "runner/Device.h"

#include <stdio.h>
#include <string.h>

enum { CacheLine = 64 };

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

void kerfDeviceName(char *name, size_t room) {
  unsigned brand[13] = {0}, signature = 0, unused = 0;
  for (size_t part = 0; part < 3; ++part) {
    unsigned *to = brand + 4 * part;
    __get_cpuid(0x80000002 + part, to, to + 1, to + 2, to + 3);
  }
  __get_cpuid(1, &signature, &unused, &unused, &unused);
  // Virtual machines blur the brand, so family and model come too; not
  // stepping.
  const char *text = (const char *)brand;
  text += strspn(text, " ");
  int length = (int)strlen(text);
  while (length > 0 && text[length - 1] == ' ')
    --length;
  snprintf(name, room, "%.*s (%x)", length, text, signature >> 4);
}

__attribute__((target("clflushopt"))) void kerfEvict(const char *begin,
                                                     size_t bytes) {
  unsigned features = 0, unused = 0;
  __get_cpuid_count(7, 0, &unused, &features, &unused, &unused);
  for (size_t offset = 0; offset < bytes; offset += CacheLine) {
    if (features & bit_CLFLUSHOPT)
      _mm_clflushopt(begin + offset);
    else
      _mm_clflush(begin + offset);
  }
  _mm_mfence();
}
#else
#include <sched.h>

/// Big and little cores each have an identity of their own. Asking the last
/// core gives the same name wherever this thread happens to be.
static void moveToLastCore(void) {
  for (int core = CPU_SETSIZE - 1; core >= 0; --core) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    if (sched_setaffinity(0, sizeof only, &only) == 0)
      return;
  }
}

void kerfDeviceName(char *name, size_t room) {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  moveToLastCore();
  unsigned long identity = 0; // Linux emulates this read for programs.
  __asm__ volatile("mrs %0, midr_el1" : "=r"(identity) : : "memory");
  sched_setaffinity(0, sizeof allowed, &allowed);
  snprintf(name, room, "Arm (%lx)", identity >> 4);
}

void kerfEvict(const char *begin, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += CacheLine)
    __asm__ volatile("dc civac, %0" : : "r"(begin + offset) : "memory");
  __asm__ volatile("dsb sy" : : : "memory");
}
#endif
