// The keys of random operators. The evaluator draws the same ones.

#pragma once

#include <stdint.h>

enum { RandomBitCount = 30 };

/// The finaliser of SplitMix64: each bit of the result depends on all of `x`.
static inline uint64_t kerfMix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

static inline int64_t kerfRandomBits(uint64_t seed, uint64_t run,
                                     uint64_t draw) {
  return (int64_t)(kerfMix(kerfMix(kerfMix(seed) + run) + draw) >>
                   (64 - RandomBitCount));
}
