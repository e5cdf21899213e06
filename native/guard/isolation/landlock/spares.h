// The broker cannot execute a program for the stage, and Landlock lets it execute only what a rule granted
// before it started. So some empty files are granted in advance. Just before a new program is executed, one
// of them takes its content, mode, times and name.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "files.h"
#include "location.h"
#include "rules.h"

namespace guard {

class Spares {
 public:
  // Makes spares on each mount that has a writable ancestor: in `own_folder`, if it is on that mount.
  Spares(Rules& rules, const std::string& own_folder);
  ~Spares() { Remove(); }

  // Throws if the program cannot be made executable.
  void Substitute(const Location& program);
  // Programs keep the spares that they have taken.
  void Remove();

 private:
  struct Spare {
    std::string name;
    FileId id;
    std::string program;  // The path that it last took, if any.
  };
  struct Pool {
    std::string path;
    Fd lock;
    Fd folder;                 // Inside `path`, with the spares.
    std::deque<Spare> spares;  // The one that was taken longest ago comes first.
  };

  void AddPool(Rules& rules, const std::string& parent);
  static bool Reclaim(const Pool& pool, const Spare& spare);

  std::mutex mutex_;
  std::map<std::string, Pool> pools_;  // By mount, since a rename cannot leave one.
};

}  // namespace guard
