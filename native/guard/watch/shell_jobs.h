// What the guard learns of the jobs that a launch's shells start with `&`, reap and kill. It sees only
// orphans itself, so a library in each shell reports the rest: see native/os/job_reports.h.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace guard {

class ShellJobs {
 public:
  ShellJobs();
  ShellJobs(const ShellJobs&) = delete;
  ~ShellJobs();

  // Makes the command report, if it may start a shell. Runs in the command's process, just before it starts.
  void Attach(const std::vector<std::string>& command) const;
  void ReadReports();

  // Whether a shell, `kill` or `pkill` asked the process to end. Forgets it, since its pid will be reused.
  bool TakeSignalled(pid_t pid);
  // The first job that failed by itself and was reaped by its shell.
  const std::optional<std::string>& failed() const { return failed_; }

 private:
  struct Job {
    std::string name;
    bool is_helper = false;
    bool lacks_helper = false;  // The last file that it did not find has a monitor's name.
  };

  void ReadReport(const std::string& line);
  void NoteReaped(pid_t pid, int status);

  int pipe_[2];
  std::string unread_;
  std::map<pid_t, Job> jobs_;
  std::set<pid_t> signalled_;
  std::optional<std::string> failed_;
};

}  // namespace guard
