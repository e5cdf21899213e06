// The guard holds one launch to its deadline, with or without the daemon, and records how it ended.
// The descriptors that it inherits beyond the first three are locks: they are released when it exits.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <exception>
#include <system_error>

#include "job.h"
#include "options.h"
#include "records.h"
#include "supervisor.h"

namespace {

void KeepLocksFromCommands() {
  for (int fd = 3; fcntl(fd, F_SETFD, FD_CLOEXEC) == 0; fd++) {
  }
}

// Returns whether the launch succeeded.
bool Guard(guard::Options options) {
  std::optional<guard::JobStart> job;
  if (options.job) job = guard::StartOfJob(options);
  if (job && job->allowance_ms) options.deadline_ms = job->mono_ms + *job->allowance_ms;
  guard::Supervisor supervisor(options);
  const guard::Records records(options.folder);
  job ? records.WriteStart(*job) : records.WriteStart();

  const char* phase = "run";
  guard::Ending ending = supervisor.Run(options.run);
  if (ending.succeeded() && !options.check.empty()) {
    phase = "check";
    ending = supervisor.Run(options.check);
  }
  // Rounded up, so that spend is never under the truth.
  const int64_t ended_mono_ms = guard::MonotonicMs() + 1;
  if (job && ending.cause == guard::Cause::kExit && supervisor.StopFollows())
    ending.cause = guard::Cause::kStopped;
  if (ending.succeeded()) {
    try {
      for (const std::string& output : options.outputs) guard::SyncOutput(output);
    } catch (const std::system_error& error) {
      std::fprintf(stderr, "tritium: cannot sync %s\n", error.what());
      phase = "sync";
      ending.code = error.code().value();
    }
  }
  records.WriteExit(ending, phase, ended_mono_ms);
  return ending.succeeded();
}

}  // namespace

int main(int argc, char** argv) {
  KeepLocksFromCommands();
  try {
    const guard::Options options = guard::ParseOptions({argv + 1, argv + argc});
    // Slurm's own accounts should show a job that did not succeed as failed.
    return Guard(options) || !options.job ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tritium-guard: %s\n", error.what());
    return 1;
  }
}
