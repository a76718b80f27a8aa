// Measures one core's peaks: nothing but independent multiply-adds, or loads.

#include <stdint.h>

#if defined(__AVX512F__)
enum { Lanes = 16, Chains = 24 };
#elif defined(__AVX__)
enum { Lanes = 8, Chains = 12 };
#elif defined(__aarch64__)
enum { Lanes = 4, Chains = 24 };
#else
enum { Lanes = 4, Chains = 12 };
#endif

typedef float Vector __attribute__((vector_size(Lanes * sizeof(float))));

/// Keeps the work from being optimised away.
volatile float sink = 0.5F;

/// Returns the number of floating-point operations done.
double multiply_add(int64_t steps) {
  Vector zero = {0}, a = zero + sink, b = zero + sink, sums[Chains];
  for (int i = 0; i < Chains; ++i)
    sums[i] = zero + sink;
  for (int64_t step = 0; step < steps; ++step)
#pragma clang loop unroll(full)
    for (int i = 0; i < Chains; ++i)
      sums[i] = sums[i] * a + b;
  for (int i = 0; i < Chains; ++i)
    zero += sums[i];
  for (int lane = 0; lane < Lanes; ++lane)
    sink = zero[lane] * 0 + 0.5F;
  return 2.0 * Lanes * Chains * (double)steps;
}

/// Fetches each cache line, in so many `streams` side by side.
void read_bytes(const char *bytes, int64_t count, int64_t streams) {
  enum { Line = 64, Ahead = 4096 };
  int64_t length = count / streams;
  char sum = 0;
  for (int64_t i = 0; i + Ahead < length; i += Line) {
    if (streams == 1) // More keep the memory busy by themselves.
      __builtin_prefetch(bytes + i + Ahead);
    for (int64_t stream = 0; stream < streams; ++stream)
      sum = (char)(sum + bytes[stream * length + i]);
  }
  sink = (float)sum * 0 + 0.5F;
}
