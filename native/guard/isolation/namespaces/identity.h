// User namespaces in which a process keeps its user and its groups.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace guard {

class Identity {
 public:
  // Notes the ids and capabilities of this process.
  Identity();

  // Enters a new user namespace and a new mount namespace, with the right to mount.
  void EnterNamespaces() const;
  // Gives up that right, for this process and whatever it executes.
  void GiveUpMounting() const;

  // Once mounting is given up, not even root overrides the permissions of a file in this group.
  gid_t cover_group() const { return cover_group_; }

 private:
  bool KeepsOtherUsers() const { return cover_group_ != gid_; }

  uid_t uid_;
  gid_t gid_;
  gid_t cover_group_;
  uint64_t capabilities_;
  std::string user_map_;
  std::string group_map_;
  std::string stage_group_map_;  // Lacks the cover's group.
};

}  // namespace guard
