// What the kernel tells an unprivileged process about kills for lack of memory: how many, but not whom.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace guard {

class KernelKills {
 public:
  KernelKills();

  // The kills since construction: in this process's cgroup if that counts them, or else on the whole machine.
  int64_t Count() const;
  // The memory of the machine, or the lowest limit on this process's cgroup and those above it.
  int64_t CapacityBytes() const;

 private:
  struct Group {
    std::string root, path;
    const char *events_file, *limit_file;
  };

  std::optional<int64_t> InGroup() const;

  std::vector<Group> groups_;  // One for each version of cgroups that is in use.
  int64_t earlier_in_group_;
  int64_t earlier_on_machine_;
};

}  // namespace guard
