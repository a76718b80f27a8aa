// The tuner's end of the connection to kerf-runner.

#pragma once

#include "runner/Protocol.h"
#include "support/Support.h"

#include <sys/types.h>
#include <vector>

namespace kerf {

struct Device {
  /// The ones that a runner on this machine would use.
  static Device localCpu();
  static Expected<Device> localGpu();
  /// Its timings say nothing of any real device.
  bool isSimulated() const { return name == "Kerf simulator"; }

  std::string name;
  int64_t threads = 1;
  int64_t capability = 0; // Of a GPU.
};

/// After a crash or a hang, the next request starts a new runner, with empty
/// slots.
class Runner {
public:
  /// `command` is for the shell. `threads` is as for `RunnerStart`.
  Runner(std::string command, int64_t threads)
      : command(std::move(command)), threads(threads) {}
  /// Another connection to the same device.
  Runner(const Runner &other) : Runner(other.command, other.threads) {}
  Runner &operator=(const Runner &) = delete;
  ~Runner() { stop(); }

  /// Starts the runner, if need be.
  Expected<Device> connect();
  bool isConnected() const { return process > 0; }
  bool isOnGpu() const { return threads == RunnerOnGpu; }
  /// Whether the last request got no reply, which need not be the code's fault.
  bool wasCutOff() const { return isCutOff; }

  Error load(unsigned slot, StringRef library);
  Error setInputs(StringRef elements);
  Expected<std::string> run(unsigned slot);
  Expected<std::vector<double>> time(RunnerTiming timing);

  static constexpr uint32_t longPatience = 120;
  uint32_t patience = longPatience; // In seconds, for each request.

private:
  Expected<std::string> request(RunnerRequest code, int64_t argument,
                                StringRef bytes);
  Error transfer(char *bytes, size_t length, bool isSending);
  /// Waits until the socket can send or receive. False if the time runs out.
  bool awaitSocket(bool isSending, uint32_t seconds);
  /// Passes on what the command has written to its standard error.
  void relayMessages();
  /// Ends the process, and says how it went.
  std::string stop();

  std::string command;
  int64_t threads;
  Device device;
  pid_t process = 0;
  int socket = -1, messages = -1;
  bool isCutOff = false;
};

/// `word`, as one word of a shell's command.
std::string quoteForShell(StringRef word);

} // namespace kerf
