// Decides whether a process that outlived the command, and then ended badly, may have left its work half
// done. Not every bad status means that: a script kills its server, and a library's workers die with their
// parent. The guard knows of the signals that shells send, and otherwise goes by what it saw of the process.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "processes.h"

namespace guard {

// The signal that ended a process, or that its status stands for in a shell. `status` is as waitpid gives it.
int EndingSignal(int status);
bool IsStopSignal(int signal);

class Crashes {
 public:
  // A job that may have been told to end, by a signal that nothing reported, is in doubt.
  enum class Verdict { kHarmless, kInDoubt, kCrash };

  explicit Crashes(const std::vector<std::string>& command);

  // Records what a direct child of the guard is doing, since /proc shows little about a zombie.
  void Observe(const Process& child, bool holds_output, bool changed_output);

  // Starts the time in which children may exit because the command's last lines told them to.
  void NoteCommandExit();

  Verdict Judge(const Process& zombie, int status, bool was_signalled);
  // For a child that ends while the command still runs. The command may have killed that child, so
  // only a shell's background job counts, and only if it failed by itself.
  bool IsEarlyCrash(const Process& zombie, int status, bool was_signalled);

 private:
  struct Observed {
    int64_t adopted_ms = 0;
    bool is_helper = false;
    bool is_job = false;  // A shell started it with `&`.
    bool is_writer = false;
    bool was_running = false;
    bool catches_sigterm = false;
  };

  Observed& Find(const Process& process);

  bool command_kills_;
  std::map<std::pair<pid_t, uint64_t>, Observed> children_;
};

}  // namespace guard
