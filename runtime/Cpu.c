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
    {"sse3", 1, Ecx, bit_SSE3, 0},
    {"ssse3", 1, Ecx, bit_SSSE3, 0},
    {"sse4.1", 1, Ecx, bit_SSE4_1, 0},
    {"sse4.2", 1, Ecx, bit_SSE4_2, 0},
    {"avx", 1, Ecx, bit_AVX, YmmState},
    {"fma", 1, Ecx, bit_FMA, YmmState},
    {"f16c", 1, Ecx, bit_F16C, YmmState},
    {"avx2", 7, Ebx, bit_AVX2, YmmState},
    {"bmi", 7, Ebx, bit_BMI, 0},
    {"bmi2", 7, Ebx, bit_BMI2, 0},
    {"avx512f", 7, Ebx, bit_AVX512F, ZmmState},
    {"avx512dq", 7, Ebx, bit_AVX512DQ, ZmmState},
    {"avx512bw", 7, Ebx, bit_AVX512BW, ZmmState},
    {"avx512vl", 7, Ebx, bit_AVX512VL, ZmmState},
    {"avx512vnni", 7, Ecx, bit_AVX512VNNI, ZmmState},
    {"avx512bf16", 7, Eax, bit_AVX512BF16, ZmmState, 1},
    {"avxvnni", 7, Eax, bit_AVXVNNI, YmmState, 1},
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
bool kerfCpuHas(const char *feature) { return strcmp(feature, "neon") == 0; }
#endif
