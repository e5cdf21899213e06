#include "namespaces.h"

#include <sys/mount.h>

#include <filesystem>
#include <functional>
#include <set>
#include <utility>

#include "aliases.h"
#include "namespaces/covers.h"
#include "namespaces/identity.h"
#include "namespaces/mount_sources.h"
#include "namespaces/ssh_config.h"

namespace guard {
namespace {

namespace fs = std::filesystem;

// A path comes before the folders that hold it.
using DeepestFirst = std::set<std::string, std::greater<>>;

// Mounts a copy of the whole tree on top of the root, and moves into it. The tree underneath is still part
// of the namespace, but no path leads to it and /proc/mounts does not list it.
void EnterCopyOfRoot() {
  Bind("/", "/", "mount the root");
  // Unlike "/", this leads to the topmost mount.
  Checked(chdir("/.."), "chdir");
  Checked(chroot("."), "chroot");
}

DeepestFirst RealPaths(const std::vector<std::string>& paths) {
  DeepestFirst real;
  for (const std::string& path : paths) {
    if (const auto found = RealPath(path)) real.insert(*found);
  }
  return real;
}

// The file system as the stage sees it.
class View {
 public:
  View(const Sandbox& sandbox, Covers& covers) : covers_(covers) {
    for (const std::string& path : sandbox.exposed) {
      if (const auto source = sources_.Add(path)) exposed_.push_back({*source, path});
    }
    for (const auto& [path, target] : sandbox.mounts) {
      if (const auto source = sources_.Add(path)) mounts_.push_back({*source, target});
    }
  }

  // Covers each path that is not covered yet, and lets the exposed paths through.
  void Hide(const DeepestFirst& paths) {
    for (const std::string& path : paths) {
      if (!fs::exists(path) || covers_.IsCover(path)) continue;
      sources_.KeepThoseUnder(path);
      covers_.Cover(path);
    }
    for (const Binding& binding : exposed_) {
      if (!fs::exists(binding.target)) Attach(binding);
    }
  }

  void MakeMounts() {
    for (const Binding& binding : mounts_) {
      Attach(binding);
      sources_.Release(binding.source);
    }
  }

 private:
  struct Binding {
    size_t source;
    std::string target;
  };

  void Attach(const Binding& binding) {
    covers_.MakeMountPoint(binding.target, fs::is_directory(sources_.Path(binding.source)));
    if (const auto target = RealPath(binding.target)) sources_.KeepThoseUnder(*target);
    Bind(sources_.Path(binding.source), binding.target, "mount on " + binding.target);
  }

  Covers& covers_;
  MountSources sources_;
  std::vector<Binding> exposed_;
  std::vector<Binding> mounts_;
};

// A stage could rename a folder above a hidden path, and put its own records or key where the daemon looks.
// Linux renames no folder that is a mount point anywhere in the namespace. The mounts go in the tree
// underneath, since in the stage's own they would make other renames fail as crossing file systems.
void PinFoldersAbove(const DeepestFirst& hidden, const Descriptor& underneath, const Covers& covers) {
  DeepestFirst folders;
  for (const std::string& path : hidden) {
    for (fs::path folder = fs::path(path).parent_path(); folder.has_relative_path();
         folder = folder.parent_path()) {
      if (!folders.insert(folder).second) break;
    }
  }
  for (const std::string& folder : folders) {
    if (!covers.Pin(underneath.path() + folder) && errno != ENOENT) Checked(-1, "mount on " + folder);
  }
}

}  // namespace

void EnterNamespaces(const Sandbox& sandbox) {
  const std::string working_folder = fs::current_path();
  const auto ssh_configs = SshConfigsOfRoot();
  const Identity identity;
  identity.EnterNamespaces();
  // Mounts made outside later, as by autofs, still arrive. Those made here do not leave.
  Checked(mount(nullptr, "/", nullptr, MS_SLAVE | MS_REC, nullptr), "mount");
  const Descriptor underneath("/");
  EnterCopyOfRoot();
  Covers covers(underneath.path() + "/proc", identity.cover_group());

  DeepestFirst hidden = RealPaths(sandbox.hidden);
  for (const std::string& alias : MountedAliases({hidden.begin(), hidden.end()})) hidden.insert(alias);
  View view(sandbox, covers);
  view.Hide(hidden);
  if (!sandbox.mounts.empty()) {
    view.MakeMounts();
    // A mount may have put something else at a hidden path.
    view.Hide(RealPaths(sandbox.hidden));
  }
  for (const auto& [path, contents] : ssh_configs) {
    if (fs::is_regular_file(path)) covers.Replace(path, contents);
  }
  PinFoldersAbove(hidden, underneath, covers);
  covers.MakeReadOnly();
  identity.GiveUpMounting();
  Checked(chdir(working_folder.c_str()), "enter " + working_folder);
}

}  // namespace guard
