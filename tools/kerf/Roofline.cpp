#include "tools/kerf/Roofline.h"

#include "target/Target.h"

#include <chrono>
#include <thread>

namespace kerf {
namespace {

/// Each probe returns how much it did, and leaves a result in `sink`.
template <int Lanes> struct Probes {
  using Vector
      [[gnu::vector_size(Lanes * sizeof(float)), gnu::aligned(sizeof(float))]] =
          float;

  [[gnu::always_inline]] static double multiply(volatile float &sink) {
    constexpr int64_t steps = 1 << 19, chains = 12;
    Vector sums[chains] = {};
    float factor = sink;
    for (int64_t chain = 0; chain < chains; ++chain)
      sums[chain] += float(chain);
    for (int64_t step = 0; step < steps; ++step)
      for (Vector &sum : sums)
        sum = sum * factor + factor;
    for (const Vector &sum : sums)
      sink = sum[0] + sum[Lanes - 1];
    return 2.0 * steps * chains * Lanes;
  }

  [[gnu::always_inline]] static double read(ArrayRef<float> data,
                                            volatile float &sink) {
    constexpr size_t chains = 8, leastElements = 1 << 22;
    const auto *vectors = reinterpret_cast<const Vector *>(data.data());
    size_t steps = data.size() / Lanes / chains,
           passes = leastElements / data.size() + 1;
    Vector sums[chains] = {};
    for (size_t pass = 0; pass < passes; ++pass)
      for (size_t step = 0; step < steps; ++step)
        for (size_t chain = 0; chain < chains; ++chain)
          sums[chain] += vectors[step * chains + chain];
    for (const Vector &sum : sums)
      for (int lane = 0; lane < Lanes; ++lane)
        sink = sum[lane];
    return double(passes * steps * chains * sizeof(Vector));
  }

  [[gnu::always_inline]] static double run(ArrayRef<float> data) {
    volatile float sink = 0.5;
    return data.empty() ? multiply(sink) : read(data, sink);
  }
};

#if defined(__x86_64__)
[[gnu::target("avx512f")]] double probeAvx512(ArrayRef<float> data) {
  return Probes<16>::run(data);
}
[[gnu::target("avx2,fma")]] double probeAvx2(ArrayRef<float> data) {
  return Probes<8>::run(data);
}
#endif

/// Reads `data`, or multiplies if that is empty.
double probe(const Target &host, ArrayRef<float> data) {
#if defined(__x86_64__)
  if (host.has("avx512vl"))
    return probeAvx512(data);
  if (host.has("avx2") && host.has("fma"))
    return probeAvx2(data);
#endif
  return Probes<4>::run(data);
}

/// The sum of the threads' best rates, over a few tries at once.
double rateOf(int64_t threads, int64_t bytes) {
  constexpr int tries = 6;
  Target host = llvm::cantFail(Target::forArch("native"));
  std::vector<double> best(threads);
  std::vector<std::thread> workers;
  workers.reserve(threads);
  for (double &rate : best)
    workers.emplace_back([&] {
      std::vector<float> data(bytes / threads / sizeof(float), 1);
      for (int attempt = 0; attempt < tries; ++attempt) {
        auto start = std::chrono::steady_clock::now();
        double work = probe(host, data);
        std::chrono::duration<double> taken =
            std::chrono::steady_clock::now() - start;
        rate = std::max(rate, work / taken.count());
      }
    });
  for (std::thread &worker : workers)
    worker.join();
  return llvm::sum_of(best);
}

} // namespace

Roofline Roofline::measure(const llvm::json::Value &description,
                           int64_t threads) {
  constexpr int64_t leastEach = 16 << 10, beyondAnyCache = 512 << 20;
  auto bandwidth = [&](StringRef key) {
    int64_t bytes = description.getAsObject()
                        ->getObject("memory")
                        ->getInteger(key)
                        .value_or(0);
    return rateOf(threads,
                  std::clamp(bytes, leastEach * threads, beyondAnyCache));
  };
  return {rateOf(threads, 0), bandwidth("weight_bytes"),
          bandwidth("arena_bytes")};
}

double Roofline::secondsFor(const llvm::json::Object &kernel) const {
  auto number = [&](StringRef key) {
    return kernel.getNumber(key).value_or(0);
  };
  return std::max(
      {number("issued_flops") / flopsPerSecond,
       number("weight_bytes") / weightBytesPerSecond,
       (number("bytes") - number("weight_bytes")) / arenaBytesPerSecond});
}

} // namespace kerf
