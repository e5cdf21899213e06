// The links from a run's own folder to its project, as a program in the run should meet them. They are made
// by src/daemon/sources/project-links.ts. Each path is relative to `folder`, as for `openat`.
#pragma once

#include <limits.h>

#pragma GCC visibility push(hidden)

namespace links {

enum class Kind { kNone, kFile, kFolder };

// What the path passes for, if it is such a link. It leaves errno alone.
Kind KindOf(int folder, const char* path);

// Whether the entry is the run's `.tritium/`, which isolation makes unreadable. It leaves errno alone.
bool IsPrivateFolder(int folder, const char* name);

// Calls the kernel, and so sees links as they are.
int Stat(int folder, const char* path, void* stats, int flags);

// Each of these returns false, with errno set, if the change would still harm the project.

// Before the file is opened with these flags.
bool PrepareOpen(int folder, const char* path, int flags);
// Before an entry is made, which fails if it exists.
bool PrepareCreation(int folder, const char* path);
// Before the entry is removed or replaced.
bool PrepareRemoval(int folder, const char* path, bool is_folder = false);
// Before the entry is renamed.
bool PrepareMove(int folder, const char* path);
// Before the folder becomes the working one.
bool PrepareEntering(int folder, const char* path);

// Whether the path leads to a file of the project, so that a hard link to it would let writes through.
bool IsProjectFile(int folder, const char* path);
// Makes a new file with the contents and mode of another.
bool Copy(int from_folder, const char* from, int to_folder, const char* to);

// If `real`, an absolute path without links, is in a linked folder, turns it into the run's path to the same.
bool MapToRun(char (&real)[PATH_MAX]);
// The same for an open folder.
bool PathInRun(int folder, char (&path)[PATH_MAX]);

// Writes the path of the folder that holds `path` to `above`, and returns the name in it.
const char* Split(const char* path, char (&above)[PATH_MAX + 1]);

}  // namespace links

#pragma GCC visibility pop
