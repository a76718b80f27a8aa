#include "autotune/measure/Runner.h"

#include "runner/Device.h"
#include "runtime/Cpu.h"
#include "runtime/cuda/Driver.h"

#include "llvm/ADT/StringExtras.h"

#include <chrono>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kerf {

Device Device::localCpu() {
  RunnerDevice device{};
  kerfDeviceName(device.name, sizeof device.name);
  return {device.name, kerfCpuCount()};
}

Expected<Device> Device::localGpu() {
  Driver driver;
  kerf_error error;
  if (kerfDriverOpen(&driver, 0, &error) != KERF_OK)
    return makeError("{}", StringRef(error.message));
  return Device{driver.name, 1, driver.capability};
}

std::string quoteForShell(StringRef word) {
  return formatText("'{}'", llvm::join(llvm::split(word, '\''), R"('\'')"));
}

Expected<Device> Runner::connect() {
  if (isConnected())
    return device;
  // A socket rather than pipes, as writing to a dead one need not raise
  // SIGPIPE.
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return makeError("cannot connect to {}: {}", command, std::strerror(errno));
  // The command must not share our standard error. ssh makes it non-blocking,
  // for all who have it, and leaves it so when it is killed.
  int errorEnds[2];
  if (pipe2(errorEnds, O_CLOEXEC) != 0) {
    llvm::for_each(ends, close);
    return makeError("cannot connect to {}: {}", command, std::strerror(errno));
  }
  fcntl(errorEnds[0], F_SETFL, O_NONBLOCK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errorEnds[1], STDERR_FILENO);
  // In a group of its own, or Ctrl-C would look like a candidate's crash.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const char *arguments[] = {"sh", "-c", command.c_str(), nullptr};
  int failure = posix_spawn(&process, "/bin/sh", &actions, &attributes,
                            const_cast<char **>(arguments), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  close(errorEnds[1]);
  socket = ends[0];
  messages = errorEnds[0];
  if (failure) {
    process = 0;
    stop();
    return makeError("cannot start {}: {}", command, std::strerror(failure));
  }
  std::string reply;
  KERF_CHECK(request(RunnerStart, threads, "").moveInto(reply));
  RunnerDevice found{};
  reply.copy(reinterpret_cast<char *>(&found), sizeof found);
  Device now{StringRef(found.name, sizeof found.name).split('\0').first.str(),
             found.threads, found.capability};
  if (now.name.empty() || now.threads < 1 || now.threads > KERF_MAX_THREADS ||
      (!device.name.empty() && now.name != device.name)) {
    stop();
    return makeError("`{}` has led to the device '{}' with {} threads, which "
                     "is not possible, or not the one that it led to before",
                     command, now.name, now.threads);
  }
  if (!isOnGpu())
    threads = now.threads;
  return device = now;
}

std::string Runner::stop() {
  int status = 0;
  if (socket >= 0)
    close(std::exchange(socket, -1));
  if (isConnected()) {
    kill(-process, SIGKILL);
    waitpid(std::exchange(process, 0), &status, 0);
  }
  relayMessages();
  if (messages >= 0)
    close(std::exchange(messages, -1));
  return WIFSIGNALED(status)
             ? strsignal(WTERMSIG(status))
             : formatText("exit status {}", WEXITSTATUS(status));
}

void Runner::relayMessages() {
  std::array<char, 1 << 16> text; // All that a pipe holds.
  ssize_t length =
      messages >= 0 ? read(messages, text.data(), text.size()) : -1;
  if (length > 0)
    llvm::errs() << StringRef(text.data(), length);
  else if (length == 0)
    close(std::exchange(messages, -1));
}

bool Runner::awaitSocket(bool isSending, uint32_t seconds) {
  using namespace std::chrono;
  auto deadline = steady_clock::now() + std::chrono::seconds(seconds);
  for (auto now = steady_clock::now(); now < deadline;
       now = steady_clock::now()) {
    pollfd wanted[] = {{socket, short(isSending ? POLLOUT : POLLIN), 0},
                       {messages, POLLIN, 0}};
    poll(wanted, std::size(wanted),
         int(ceil<milliseconds>(deadline - now).count()));
    if (wanted[1].revents != 0)
      relayMessages();
    if (wanted[0].revents != 0)
      return true;
  }
  return false;
}

Error Runner::transfer(char *bytes, size_t length, bool isSending) {
  constexpr int flags = MSG_NOSIGNAL | MSG_DONTWAIT;
  // The runner reports a hang itself, so a longer silence is the connection's.
  constexpr uint32_t grace = 15;
  while (length > 0) {
    if (!awaitSocket(isSending, patience + grace)) {
      stop();
      return makeError("`{}` did not answer for {} s", command,
                       patience + grace);
    }
    ssize_t moved = isSending ? send(socket, bytes, length, flags)
                              : recv(socket, bytes, length, flags);
    if (moved < 0 && (errno == EINTR || errno == EAGAIN))
      continue;
    if (moved <= 0)
      return makeError("the connection to `{}` ended: {}", command, stop());
    bytes += moved;
    length -= moved;
  }
  return Error::success();
}

Expected<std::string> Runner::request(RunnerRequest code, int64_t argument,
                                      StringRef bytes) {
  KERF_CHECK(connect().takeError());
  isCutOff = true;
  RunnerHeader header{RunnerMagic, code, int32_t(argument), patience,
                      bytes.size()};
  KERF_CHECK(transfer(reinterpret_cast<char *>(&header), sizeof header, true));
  KERF_CHECK(transfer(const_cast<char *>(bytes.data()), bytes.size(), true));
  KERF_CHECK(transfer(reinterpret_cast<char *>(&header), sizeof header, false));
  // A command such as `cat` gives the request back.
  if (header.magic != RunnerMagic || header.patience != 0 ||
      header.length > UINT32_MAX) {
    stop();
    return makeError("`{}` does not answer as this version's kerf-runner; "
                     "nothing else may write to its standard output",
                     command);
  }
  std::string reply(header.length, '\0');
  KERF_CHECK(transfer(reply.data(), reply.size(), false));
  isCutOff = false;
  if (header.code == RunnerDone)
    return reply;
  // After a kernel's fault, a GPU is of no more use to the process.
  if (header.code != RunnerRefused || code == RunnerStart || isOnGpu())
    stop();
  return makeError("{}", reply);
}

Error Runner::load(unsigned slot, StringRef library) {
  return request(RunnerLoad, slot, library).takeError();
}

Error Runner::setInputs(StringRef elements) {
  return request(RunnerSetInputs, 0, elements).takeError();
}

Expected<std::string> Runner::run(unsigned slot) {
  return request(RunnerRun, slot, "");
}

Expected<std::vector<double>> Runner::time(RunnerTiming timing) {
  KERF_TRY(std::string reply,
           request(RunnerTime, 0,
                   {reinterpret_cast<char *>(&timing), sizeof timing}));
  std::vector<double> seconds(size_t(timing.rounds) * RunnerSlots *
                              std::max(timing.kernels, 1U));
  reply.copy(reinterpret_cast<char *>(seconds.data()),
             seconds.size() * sizeof(double));
  if (reply.size() != seconds.size() * sizeof(double) ||
      !llvm::all_of(seconds,
                    [](double time) { return time >= 0 && time < 1e6; }))
    return makeError("the runner's timings are incomplete, or are not times");
  return seconds;
}

} // namespace kerf
