// What kind of program a process runs, as far as its command line shows.
#pragma once

#include <string>
#include <vector>

#include "processes.h"

namespace guard {

// The script or module that the process runs, and its arguments. The interpreter, its options and the
// program's folder are left out, so `/bin/python3 -u ./train.py a` gives `train.py a`.
std::vector<std::string> ProgramAndArguments(const Process& process);

bool IsShell(const Process& process);

// Whether the process's arguments end in the command of one of its children, as with uv, torchrun and
// timeout.
bool IsLauncher(const Process& process);

// Whether the process starts tasks that the guard may not see, as srun and mpirun do.
bool IsRemoteLauncher(const Process& process);

// Whether the process is a known dashboard, monitor or agent, which runs until killed and writes no result.
bool IsMonitor(const Process& process);
// The same for a command as a shell runs it, which may start with `nohup` or the like.
bool IsMonitorCommand(const std::vector<std::string>& command);

// Whether the process is a known server that listens on TCP. Listening alone shows nothing, since trainers
// do too.
bool IsKnownServer(const Process& process);

// Whether the process runs a loop such as `while true` with no way out. The default shell names those.
bool IsEndlessLoop(const Process& process);
// Whether it is such a loop, and runs nothing but monitors and commands like `date`.
bool IsMonitorLoop(const Process& process);
// Whether the process is the `sleep` that such a loop runs once in each turn.
bool IsTurnSleep(const Process& process);

// Whether the process is a text filter, such as tee, that reads a pipe. It exits once its writer has.
bool IsPipeFilter(const Process& process);

// Whether the process is a fork of its parent, or a worker of Python's multiprocessing.
bool IsWorker(const Process& process);

// Whether a library started the process for its own bookkeeping, as wandb does.
bool IsLibraryService(const Process& process);

}  // namespace guard
