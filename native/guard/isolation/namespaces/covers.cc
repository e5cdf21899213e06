#include "covers.h"

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>

namespace guard {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kPassOnly = 0111;

const std::string& MountTmpfs(const std::string& place) {
  Checked(mount("tritium", place.c_str(), "tmpfs", 0, "mode=700"), "mount a tmpfs");
  return place;
}

struct stat Status(const std::string& path) {
  struct stat status {};
  Checked(stat(path.c_str(), &status), path);
  return status;
}

}  // namespace

void Bind(const std::string& source, const std::string& target, const std::string& what) {
  Checked(mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr), what);
}

Covers::Covers(const std::string& place, gid_t group)
    : root_(MountTmpfs(place)), group_(group), device_(Status(root_.path()).st_dev) {
  Make(Inside("pin"), true);
  const std::string file = Inside("file");
  Make(file, false);
  Bind("/dev/null", file, "mount /dev/null");
  // A remount that names no atime flag keeps those of /dev, which the kernel would refuse to change.
  const int flags = MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NODEV | MS_NOSUID | MS_NOEXEC;
  Checked(mount(nullptr, file.c_str(), nullptr, flags, nullptr), "remount /dev/null");
}

void Covers::Make(const std::string& path, bool is_folder) const {
  Checked(is_folder ? mkdir(path.c_str(), 0) : mknod(path.c_str(), S_IFREG, 0), "create " + path);
  Checked(chmod(path.c_str(), is_folder ? kPassOnly : 0), "chmod " + path);
  Checked(chown(path.c_str(), -1, group_), "chown " + path);
}

void Covers::Cover(const std::string& path) {
  const bool is_folder = fs::is_directory(path);
  const std::string cover = Inside(is_folder ? std::to_string(entries_++) : "file");
  if (is_folder) Make(cover, true);
  Bind(cover, path, "hide " + path);
}

void Covers::Replace(const std::string& path, const std::string& contents) {
  const std::string copy = Inside(std::to_string(entries_++));
  Checked(std::ofstream(copy) << contents << std::flush ? 0 : -1, "copy " + path);
  Checked(chmod(copy.c_str(), S_IRUSR), "chmod " + path);
  Bind(copy, path, "mount on " + path);
}

bool Covers::IsCover(const std::string& path) const {
  const struct stat status = Status(path);
  if (!S_ISCHR(status.st_mode)) return status.st_dev == device_;
  struct statvfs file_system {};
  return statvfs(path.c_str(), &file_system) == 0 && (file_system.f_flag & ST_NODEV);
}

void Covers::MakeMountPoint(const std::string& path, bool is_folder) const {
  if (fs::exists(path)) return;
  const std::string parent = fs::path(path).parent_path();
  MakeMountPoint(parent, true);
  if (fs::exists(parent) && IsCover(parent)) Make(path, is_folder);
}

bool Covers::Pin(const std::string& folder) const {
  return mount(Inside("pin").c_str(), folder.c_str(), nullptr, MS_BIND, nullptr) == 0;
}

void Covers::MakeReadOnly() const {
  Checked(mount(nullptr, root_.path().c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr), "remount a tmpfs");
}

}  // namespace guard
