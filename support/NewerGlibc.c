// Debian's archives of LLVM and of the C++ library use these three, which glibc
// 2.28 lacks. Only what is linked against that glibc has this file; see
// cmake/Standalone.cmake.

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

/// It is always safe to say that there may be other threads.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is glibc's.
char __libc_single_threaded = 0;

uint32_t arc4random(void) {
  uint32_t bits;
  if (getentropy(&bits, sizeof bits) != 0)
    abort(); // As glibc's does, since the caller cannot be told.
  return bits;
}

/// LLVM's timers read the bytes in use, and nothing else.
struct mallinfo2 mallinfo2(void) {
  // NOLINTNEXTLINE(clang-diagnostic-deprecated-declarations)
  return (struct mallinfo2){.uordblks = (unsigned)mallinfo().uordblks};
}
