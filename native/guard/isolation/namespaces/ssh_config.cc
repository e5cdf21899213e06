#include "ssh_config.h"

#include <glob.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <iomanip>
#include <set>
#include <vector>

#include "../../system.h"

namespace guard {
namespace {

std::vector<std::string> Matches(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_TILDE, nullptr, &found);
  const std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::vector<std::string> IncludedPatterns(const std::string& config) {
  std::vector<std::string> patterns;
  std::istringstream lines(config);
  for (std::string line; std::getline(lines, line);) {
    if (const size_t equals = line.find('='); equals != std::string::npos) line[equals] = ' ';
    std::istringstream words(line);
    std::string word;
    if (!(words >> word) || strcasecmp(word.c_str(), "include") != 0) continue;
    while (words >> std::quoted(word)) patterns.push_back(word);
  }
  return patterns;
}

struct Search {
  std::set<std::string> seen;
  std::map<std::string, std::string> of_root;

  // A relative pattern starts from `folder`, however deeply it is included.
  void Follow(const std::string& pattern, const std::string& folder) {
    const bool is_relative = !pattern.starts_with('/') && !pattern.starts_with('~');
    for (const std::string& match : Matches(is_relative ? folder + "/" + pattern : pattern)) {
      std::error_code error;
      const std::string path = std::filesystem::canonical(match, error);
      struct stat file {};
      if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode) || !seen.insert(path).second) continue;
      const std::string config = ReadFile(path);
      // ssh would refuse a file that others can write in any case.
      const bool is_accepted = !(file.st_mode & (S_IWGRP | S_IWOTH)) && access(path.c_str(), R_OK) == 0;
      if (file.st_uid == 0 && is_accepted) of_root[path] = config;
      for (const std::string& included : IncludedPatterns(config)) Follow(included, folder);
    }
  }
};

}  // namespace

std::map<std::string, std::string> SshConfigsOfRoot() {
  if (geteuid() == 0) return {};
  Search search;
  search.Follow("ssh_config", "/etc/ssh");
  search.Follow("config", "~/.ssh");
  return search.of_root;
}

}  // namespace guard
