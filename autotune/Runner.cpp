#include "autotune/Runner.h"

#include "autotune/Device.h"
#include "runtime/cuda/Driver.h"

#include <csignal>
#include <cstring>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kerf {

std::string localDeviceName() {
  char name[128];
  kerfDeviceName(name, sizeof name);
  return name;
}

Expected<LocalGpu> LocalGpu::find() {
  Driver driver;
  kerf_error error;
  if (kerfDriverOpen(&driver, 0, &error) != KERF_OK)
    return makeError("{}", StringRef(error.message));
  return LocalGpu{driver.name, driver.capability};
}

Expected<std::string> Runner::connect() {
  if (isConnected())
    return device;
  // A socket rather than pipes, as writing to a dead one need not raise
  // SIGPIPE.
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return makeError("cannot connect to {}: {}", program, std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  // In a group of its own, or Ctrl-C would look like a candidate's crash.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  char *arguments[] = {program.data(), nullptr};
  int failure = posix_spawn(&process, program.c_str(), &actions, &attributes,
                            arguments, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket = ends[0];
  if (failure) {
    process = 0;
    stop();
    return makeError("cannot start {}: {}", program, std::strerror(failure));
  }
  KERF_TRY(device, request(RunnerStart, threads, ""));
  return device;
}

std::string Runner::stop() {
  int status = 0;
  if (socket >= 0)
    close(std::exchange(socket, -1));
  if (isConnected()) {
    kill(process, SIGKILL);
    waitpid(std::exchange(process, 0), &status, 0);
  }
  return WIFSIGNALED(status)
             ? strsignal(WTERMSIG(status))
             : formatText("exit status {}", WEXITSTATUS(status));
}

Error Runner::transfer(char *bytes, size_t length, bool isSending) {
  constexpr int flags = MSG_NOSIGNAL | MSG_DONTWAIT;
  while (length > 0) {
    pollfd wanted{socket, short(isSending ? POLLOUT : POLLIN), 0};
    if (poll(&wanted, 1, patienceSeconds * 1000) == 0) {
      stop();
      return makeError("the runner hung for {} s", patienceSeconds);
    }
    ssize_t moved = isSending ? send(socket, bytes, length, flags)
                              : recv(socket, bytes, length, flags);
    if (moved < 0 && (errno == EINTR || errno == EAGAIN))
      continue;
    if (moved <= 0)
      return makeError("the runner ended: {}", stop());
    bytes += moved;
    length -= moved;
  }
  return Error::success();
}

Expected<std::string> Runner::request(RunnerRequest code, uint32_t argument,
                                      StringRef bytes) {
  KERF_CHECK(connect().takeError());
  RunnerHeader header{code, argument, bytes.size()};
  KERF_CHECK(transfer(reinterpret_cast<char *>(&header), sizeof header, true));
  KERF_CHECK(transfer(const_cast<char *>(bytes.data()), bytes.size(), true));
  KERF_CHECK(transfer(reinterpret_cast<char *>(&header), sizeof header, false));
  if (header.code > 1 || header.length > UINT32_MAX) {
    stop();
    return makeError("{} does not speak the runner's protocol", program);
  }
  std::string reply(header.length, '\0');
  KERF_CHECK(transfer(reply.data(), reply.size(), false));
  if (header.code == 0)
    return reply;
  // After a kernel's fault, a GPU is of no more use to the process.
  if (threads == RunnerOnGpu)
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

Expected<std::vector<Runner::Round>> Runner::time(unsigned rounds,
                                                  bool isCold) {
  RunnerTiming timing{rounds, isCold};
  KERF_TRY(std::string reply,
           request(RunnerTime, 0,
                   {reinterpret_cast<char *>(&timing), sizeof timing}));
  std::vector<Round> seconds(rounds);
  if (reply.size() != rounds * sizeof(Round))
    return makeError("the runner's timings are incomplete");
  std::memcpy(seconds.data(), reply.data(), reply.size());
  return seconds;
}

} // namespace kerf
