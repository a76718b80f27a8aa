// How a thread rounds, and whether it flushes denormals to zero. All threads of
// a run take their caller's mode, or a result would depend on who computed it.

#pragma once

#include <stdint.h>

typedef uint64_t FloatMode;

#if defined(__x86_64__)
/// The low bits of MXCSR are no mode: they record the exceptions so far.
enum { FloatExceptionBits = 0x3f };

static inline FloatMode kerfFloatMode(void) {
  return __builtin_ia32_stmxcsr() & ~FloatExceptionBits;
}

static inline void kerfSetFloatMode(FloatMode mode) {
  if (mode != kerfFloatMode()) // Writing costs more than reading.
    __builtin_ia32_ldmxcsr(mode |
                           (__builtin_ia32_stmxcsr() & FloatExceptionBits));
}
#else
static inline FloatMode kerfFloatMode(void) {
  FloatMode mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static inline void kerfSetFloatMode(FloatMode mode) {
  if (mode != kerfFloatMode()) // Writing costs more than reading.
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#endif
