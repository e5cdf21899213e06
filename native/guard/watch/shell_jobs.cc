#include "shell_jobs.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>

#include "../../os/job_reports.h"
#include "../crashes.h"
#include "../programs.h"
#include "../system.h"

namespace guard {
namespace {

constexpr int kNotFoundStatus = 127;

std::vector<std::string> SplitAtTabs(const std::string& text) {
  std::vector<std::string> words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, '\t');) words.push_back(word);
  return words;
}

void AppendToVariable(const char* name, const std::string& entry) {
  const char* given = getenv(name);
  setenv(name, (given == nullptr || *given == '\0' ? entry : given + (':' + entry)).c_str(), 1);
}

}  // namespace

ShellJobs::ShellJobs() { Checked(pipe2(pipe_, O_CLOEXEC | O_NONBLOCK), "pipe"); }

ShellJobs::~ShellJobs() {
  for (const int fd : pipe_) close(fd);
}

void ShellJobs::Attach(const std::vector<std::string>& command) const {
  const auto needs_library = [](const std::string& word) { return job_reports::NeedsLibrary(word.c_str()); };
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  const std::string library = folder / job_reports::kLibrary;
  if (std::ranges::none_of(command, needs_library) || access(library.c_str(), R_OK) != 0 ||
      dup2(pipe_[1], job_reports::kDescriptor) < 0) {
    return;
  }
  // The loader splits LD_PRELOAD at spaces too, but not LD_LIBRARY_PATH.
  const bool has_space = library.find(' ') != std::string::npos;
  if (has_space) AppendToVariable("LD_LIBRARY_PATH", folder);
  AppendToVariable("LD_PRELOAD", has_space ? job_reports::kLibrary : library);
}

void ShellJobs::ReadReports() {
  char bytes[1 << 16];
  const ssize_t length = read(pipe_[0], bytes, sizeof bytes);
  if (length > 0) unread_.append(bytes, length);
  size_t start = 0;
  for (size_t end = 0; (end = unread_.find('\n', start)) != std::string::npos; start = end + 1)
    ReadReport(unread_.substr(start, end - start));
  unread_.erase(0, start);
}

void ShellJobs::ReadReport(const std::string& line) {
  std::istringstream fields(line);
  std::string kind, text;
  pid_t pid = 0;
  std::getline(fields >> kind >> pid >> std::ws, text);
  if (kind == "signalled") signalled_.insert(pid);
  if (kind == "reaped") NoteReaped(pid, std::atoi(text.c_str()));
  if (kind == "job") jobs_[pid] = Job{text};
  const auto job = jobs_.find(pid);
  const std::vector<std::string> words = SplitAtTabs(text);
  if (job == jobs_.end() || words.empty()) return;
  if (kind == "lacks") job->second.lacks_helper = IsMonitorCommand(words);
  if (kind == "runs") {
    const std::string name = job_reports::BaseName(words[0].c_str());
    // Each part of a pipeline is a job, and a `grep` that finds nothing has not failed.
    job->second = Job{name, IsMonitorCommand(words) || name == "grep"};
  }
}

void ShellJobs::NoteReaped(pid_t pid, int status) {
  const auto job = jobs_.extract(pid);
  const bool was_signalled = signalled_.erase(pid) > 0;
  if (!job || was_signalled || status == 0 || job.mapped().is_helper) return;
  const int signal = EndingSignal(status);
  if (signal == SIGPIPE || IsStopSignal(signal)) return;
  if (WIFEXITED(status) && WEXITSTATUS(status) == kNotFoundStatus && job.mapped().lacks_helper) return;
  if (!failed_) failed_ = job.mapped().name;
}

bool ShellJobs::TakeSignalled(pid_t pid) {
  ReadReports();
  jobs_.erase(pid);
  return signalled_.erase(pid) > 0;
}

}  // namespace guard
