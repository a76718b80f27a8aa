#include "runtime/Cpu.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

enum Register { Eax, Ebx, Ecx, Edx };
/// The register states that the system must save, as bits of XCR0.
enum { YmmState = 0x06, ZmmState = 0xe6 };

static const struct Feature {
  const char *name;
  unsigned leaf;
  enum Register where;
  unsigned bit, state, subleaf;
} features[] = {
#define KERF_X86_FEATURE(...) {__VA_ARGS__},
#include "runtime/X86Features.def"
};

static bool hasBit(unsigned leaf, unsigned subleaf, enum Register where,
                   unsigned bit) {
  unsigned r[4];
  return __get_cpuid_count(leaf, subleaf, &r[Eax], &r[Ebx], &r[Ecx], &r[Edx]) &&
         (r[where] & bit);
}

static unsigned savedStates(void) {
  unsigned low = 0, high = 0;
  if (hasBit(1, 0, Ecx, bit_OSXSAVE))
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool kerfCpuHas(const char *feature) {
  for (size_t i = 0; i < sizeof features / sizeof *features; ++i) {
    const struct Feature *known = &features[i];
    if (strcmp(known->name, feature) == 0)
      return hasBit(known->leaf, known->subleaf, known->where, known->bit) &&
             (savedStates() & known->state) == known->state;
  }
  return false;
}
#else
#include <sys/auxv.h>

bool kerfCpuHas(const char *feature) {
#define KERF_ARM_FEATURE(name, word, bit)                                      \
  if (strcmp(feature, name) == 0)                                              \
    return getauxval(word) & (bit);
#include "runtime/ArmFeatures.def"
  return strcmp(feature, "neon") == 0;
}
#endif
