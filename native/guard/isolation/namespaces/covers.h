// Mounts that make files and folders inaccessible.
#pragma once

#include <sys/types.h>

#include <string>

#include "descriptor.h"

namespace guard {

// Mounts `source`, with everything that is mounted in it, at `target`. Throws `what` with the reason.
void Bind(const std::string& source, const std::string& target, const std::string& what);

// The covers all come from one tmpfs. A folder's cover can be passed through, but not listed. A file's cover
// is a device on a mount that forbids devices, so that opening it is denied, also to root.
class Covers {
 public:
  // Mounts the tmpfs on `place`, which the stage must not be able to reach.
  Covers(const std::string& place, gid_t group);

  void Cover(const std::string& path);
  // Shows a read-only file of the user's own, with these contents, in place of the one at `path`.
  void Replace(const std::string& path, const std::string& contents);
  bool IsCover(const std::string& path) const;
  // Creates a missing file or folder to mount on, if its path leads into a cover.
  void MakeMountPoint(const std::string& path, bool is_folder) const;
  // Makes a folder a mount point, which no process in this namespace can rename. Returns false if it cannot.
  bool Pin(const std::string& folder) const;
  void MakeReadOnly() const;

 private:
  void Make(const std::string& path, bool is_folder) const;
  std::string Inside(const std::string& name) const { return root_.path() + "/" + name; }

  Descriptor root_;
  gid_t group_;
  dev_t device_;
  int entries_ = 0;
};

}  // namespace guard
