// A block's shared memory, with a record of who has touched what since the last
// barrier. Nothing else orders two threads, not even being in one warp,
// but for that warp's own barrier.

#pragma once

#include "test/cuda/Grid.h"

namespace kerf::sim {

class SharedMemory {
public:
  /// The reader, when it is a whole warp or several threads.
  static constexpr int severalThreads = 0xfffe;

  explicit SharedMemory(size_t bytes);
  void reset();
  void passBarrier();
  void passWarpBarrier(int warp);
  size_t size() const { return contents.size(); }

  char *read(i64 offset, int bytes, int thread, Site site);
  char *write(i64 offset, int bytes, int thread, Site site);
  /// Between these two, nothing may touch the bytes.
  void beginCopy(i64 offset, int bytes, int thread, Site site);
  char *endCopy(i64 offset, int bytes, int thread);
  /// A write that `thread` asks for. `Engines` orders what follows it.
  void writeForEngine(i64 offset, int bytes, int thread, Site site);
  /// With no checks.
  char *at(i64 offset) { return &contents[offset]; }

private:
  /// Of each byte. A thread is its number plus 1, and 0 is none.
  enum State : uint16_t { Unwritten, InFlight, Written };
  std::vector<uint16_t> states, writers, readers;
  std::vector<char> contents;
  /// The bytes that each warp has written, from the first to past the last.
  std::map<int, std::pair<i64, i64>> writtenBy;

  void checkPlace(i64 offset, int bytes, Site site) const;
  template <int Bytes> char *readAs(i64 offset, uint16_t self, Site site);
  [[noreturn]] void explain(i64 offset, int bytes, uint16_t self, bool isWrite,
                            Site site) const;
};

} // namespace kerf::sim
