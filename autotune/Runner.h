// The tuner's end of the connection to kerf-runner.

#pragma once

#include "autotune/Protocol.h"
#include "ir/Target.h"

#include <array>
#include <sys/types.h>
#include <vector>

namespace kerf {

/// After a crash or a hang, the next request starts a new runner, with empty
/// slots.
class Runner {
public:
  Runner(std::string program, const Target &target)
      : program(std::move(program)),
        threads(target.gpu ? RunnerOnGpu : target.threads) {}
  Runner(const Runner &) = delete;
  ~Runner() { stop(); }

  /// Starts the runner, if need be, and returns the name of its device.
  Expected<std::string> connect();
  bool isConnected() const { return process > 0; }

  Error load(unsigned slot, StringRef library);
  Error setInputs(StringRef elements);
  Expected<std::string> run(unsigned slot);
  using Round = std::array<double, RunnerSlots>;
  Expected<std::vector<Round>> time(unsigned rounds, bool isCold);

private:
  /// How long a request may take before the runner counts as hung.
  static constexpr int patienceSeconds = 30;

  Expected<std::string> request(RunnerRequest code, uint32_t argument,
                                StringRef bytes);
  Error transfer(char *bytes, size_t length, bool isSending);
  /// Ends the process, and says how it went.
  std::string stop();

  std::string program, device;
  int64_t threads;
  pid_t process = 0;
  int socket = -1;
};

/// The name that a runner on this machine would give.
std::string localDeviceName();

/// The GPU that a runner on this machine would use.
struct LocalGpu {
  static Expected<LocalGpu> find();
  /// Its timings say nothing of any real device.
  bool isSimulated() const { return name == "Kerf simulator"; }

  std::string name;
  int64_t capability;
};

} // namespace kerf
