#include "rules.h"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "../../system.h"
#include "../aliases.h"
#include "kernel.h"

namespace guard {
namespace {

using namespace kernel;

constexpr uint64_t kFileRights = kReadFile | kWriteFile | kTruncate;
constexpr uint64_t kFolderRights =
    kReadFolder | kRemoveFolder | kRemoveFile | kMakeFolder | kMakeFile | kMakePipe | kMakeSymlink | kRefer;

// The broker opens the files of an ancestor, so a file needs a rule only to be executed. Rules take time to
// make, and keep a deleted file's space in use, so those that are unlikely to be programs get none.
constexpr int kMaxFileRulesPerFolder = 2000;
constexpr uint64_t kMaxScriptBytes = 1 << 20;

bool NeedsRule(const FileInfo& info) {
  if (S_ISREG(info.mode)) return (info.mode & 0111) != 0 || info.size <= kMaxScriptBytes;
  return !S_ISLNK(info.mode);
}

}  // namespace

int LandlockVersion() { return static_cast<int>(syscall(kCreateRuleset, nullptr, 0, kRulesetVersion)); }

Rules::Rules(const std::vector<std::string>& hidden, const std::vector<std::string>& exposed)
    : hidden_(hidden.begin(), hidden.end()),
      exposed_(exposed.begin(), exposed.end()),
      ancestors_{"/"},
      rights_((kFileRights | kFolderRights) & ~(LandlockVersion() < 3 ? uint64_t{kTruncate} : 0)),
      ruleset_(Checked(static_cast<int>(syscall(kCreateRuleset, &rights_, sizeof rights_, 0)), "Landlock")) {
  for (const std::string& alias : MountedAliases(hidden)) hidden_.insert(alias);
  std::set<std::string> ancestors_of_existing;
  for (const std::string& path : hidden_) {
    const auto info = InfoOf(AT_FDCWD, path);
    if (info) hidden_ids_.insert(info->id);
    for (std::string folder = path; folder != "/";) {
      folder = ParentOf(folder);
      ancestors_.insert(folder);
      if (info) ancestors_of_existing.insert(folder);
    }
  }
  for (const std::string& folder : ancestors_of_existing) {
    if (const auto info = InfoOf(AT_FDCWD, folder)) ancestor_ids_.insert(info->id);
  }
  std::erase_if(ancestors_, [&](const std::string& folder) { return IsHiddenByName(folder) == true; });
  GrantSearchPath();
  for (const std::string& folder : ancestors_) GrantEntries(folder);
  for (const std::string& path : exposed_) GrantPath(path);
}

// A listing misses the folders of programs that are mounted on demand, or whose parent cannot be listed.
void Rules::GrantSearchPath() {
  const char* search_path = std::getenv("PATH");
  std::istringstream folders(search_path != nullptr ? search_path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code error;
    std::string path = std::filesystem::canonical(folder, error);
    if (error || IsHiddenByName(path).has_value()) continue;
    while (!ancestors_.contains(ParentOf(path))) path = ParentOf(path);
    GrantPath(path);
  }
}

// A folder that cannot be listed is left to the broker.
void Rules::GrantEntries(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  int files = 0;
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string name = entry->d_name;
    if (name == "." || name == ".." || entry->d_type == DT_LNK) continue;
    if (entry->d_type != DT_REG || ++files <= kMaxFileRulesPerFolder) GrantPath(ChildOf(folder, name));
  }
}

void Rules::GrantPath(const std::string& path) {
  if (hidden_.contains(path) || ancestors_.contains(path)) return;
  const Fd file = OpenPath(path, O_NOFOLLOW);
  const auto info = file.is_open() ? InfoOf(file.get()) : std::nullopt;
  // A rule belongs to an inode, so a hard link or a bind mount would pass it on to what is hidden.
  if (info && NeedsRule(*info) && !hidden_ids_.contains(info->id) && !ancestor_ids_.contains(info->id)) {
    Grant(file, *info);
  }
}

void Rules::Grant(const Fd& file, const FileInfo& info) {
  const PathBeneath rule{S_ISDIR(info.mode) ? rights_ : rights_ & kFileRights, file.get()};
  if (syscall(kAddRule, ruleset_.get(), kPathBeneathRule, &rule, 0) == 0) granted_ids_.insert(info.id);
}

void Rules::RestrictThisProcess() const {
  Checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  Checked(static_cast<int>(syscall(kRestrictSelf, ruleset_.get(), 0)), "Landlock");
}

bool Rules::IsGranted(const std::string& path) const {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string prefix = path.substr(0, end);
    if (ancestors_.contains(prefix)) continue;
    const auto info = InfoOf(AT_FDCWD, prefix);
    if (!info || granted_ids_.contains(info->id)) return info.has_value();
  }
  return false;
}

std::optional<bool> Rules::IsHiddenByName(std::string path) const {
  for (; !hidden_.contains(path); path = ParentOf(path)) {
    if (exposed_.contains(path)) return false;
    if (path == "/") return {};
  }
  return true;
}

bool Rules::IsHidden(const Location& location) const {
  if (const auto is_hidden = IsHiddenByName(location.path)) return *is_hidden;
  if (!location.folder.is_open()) return false;
  const auto file = InfoOf(location.folder.get(), location.name);
  if (file && hidden_ids_.contains(file->id)) return true;
  if (location.is_unlinked()) return false;
  std::string above = ".";
  for (auto depth = std::ranges::count(location.path, '/'); depth > 0; depth--, above += "/..") {
    const auto folder = InfoOf(location.folder.get(), above);
    if (!folder || hidden_ids_.contains(folder->id)) return true;
  }
  return false;
}

bool Rules::HoldsHidden(const std::string& folder) const {
  const std::string prefix = ChildOf(folder, "");
  for (auto path = hidden_.lower_bound(prefix); path != hidden_.end() && path->starts_with(prefix); ++path) {
    if (InfoOf(AT_FDCWD, *path)) return true;
  }
  return false;
}

// An ancestor must stay where it is: in a granted folder, all that it holds would be granted too.
bool Rules::MayReplace(const Location& location) const {
  if (IsHidden(location) || IsHiddenByName(ParentOf(location.path)) == true) return false;
  const auto file = InfoOf(location.folder.get(), location.name);
  return !(file && ancestor_ids_.contains(file->id)) && !HoldsHidden(location.path);
}

}  // namespace guard
