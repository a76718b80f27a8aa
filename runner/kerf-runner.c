// Runs and times candidate kernels for the tuner; see Protocol.h. It is a
// process of its own so that a bad candidate harms nothing, and it needs libc
// alone.

#include "runner/Server.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/// Tells the tuner, which could not otherwise tell this from a lost connection.
static void onFault(int number) {
  static atomic_flag isReported = ATOMIC_FLAG_INIT;
  while (atomic_flag_test_and_set(&isReported))
    pause();
  const char *message = number == SIGALRM  ? "hung"
                        : number == SIGILL ? "crashed on an illegal instruction"
                        : number == SIGFPE ? "crashed on a division"
                                           : "crashed on a bad address";
  kerfReportStrike(message); // NOLINT(bugprone-signal-handler): see Server.h.
  _exit(1);
}

int main(int argc, char **argv) {
  if (argc > 1 || isatty(STDIN_FILENO)) {
    fputs("kerf-runner times kernels for `kerf tune`, which starts it.\n",
          stderr);
    return 2;
  }
  const int faults[] = {SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
  for (size_t i = 0; i < sizeof faults / sizeof *faults; ++i)
    signal(faults[i], onFault);
  return kerfServe(stdin) ? 0 : 1;
}
