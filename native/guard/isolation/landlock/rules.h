// Landlock can only allow. To hide a path, the rules grant every other entry of each of its ancestors, and
// nothing on the ancestors themselves.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "files.h"
#include "location.h"

namespace guard {

// The version of Landlock's interface, or -1 with errno.
int LandlockVersion();

class Rules {
 public:
  Rules(const std::vector<std::string>& hidden, const std::vector<std::string>& exposed);

  // Allows an open file, or an open folder with all that it will ever hold. This has no effect on a process
  // that the rules already restrict.
  void Grant(const Fd& file, const FileInfo& info);
  void RestrictThisProcess() const;

  // Whether Landlock itself allows the real path.
  bool IsGranted(const std::string& path) const;
  // These judge by inode as well as by path, since the user may rename or replace a hidden file meanwhile.
  bool IsHidden(const Location& location) const;
  // Whether the stage may remove the entry, move it, or put another in its place.
  bool MayReplace(const Location& location) const;

  // Sorted, so that a folder comes before those in it.
  const std::set<std::string>& ancestors() const { return ancestors_; }

 private:
  void GrantSearchPath();
  void GrantEntries(const std::string& folder);
  void GrantPath(const std::string& path);
  // No value if the path is under neither a hidden nor an exposed one.
  std::optional<bool> IsHiddenByName(std::string path) const;
  bool HoldsHidden(const std::string& folder) const;

  std::set<std::string> hidden_, exposed_, ancestors_;
  std::set<FileId> hidden_ids_, ancestor_ids_, granted_ids_;
  uint64_t rights_;
  Fd ruleset_;
};

}  // namespace guard
