/**
 * C for LD_PRELOAD that gives one process the caches of an NFS client, as nfs(5) describes them, below NFS_FOLDER.
 * A `stat` is answered as it was the last time, also when the name was absent. Opening a file refreshes its attributes,
 * and opening a folder forgets the absent names in it. While the file NFS_NOCTO exists, opening does neither.
 */
export const NFS_CACHE = `#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#define REAL(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))
#define SLOTS 256

static struct { char path[512]; int absent; struct statx stats; } cache[SLOTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int is_shared(const char *path) {
  const char *folder = getenv("NFS_FOLDER");
  return path && folder && strncmp(path, folder, strlen(folder)) == 0 && strlen(path) < 512;
}

static void opened(const char *path) {
  if (!is_shared(path) || access(getenv("NFS_NOCTO"), F_OK) == 0) return;
  size_t length = strlen(path);
  while (path[length - 1] == '/') length--;
  pthread_mutex_lock(&lock);
  for (int slot = 0; slot < SLOTS; slot++) {
    if (strncmp(cache[slot].path, path, length) != 0) continue;
    const char *rest = cache[slot].path + length;
    if (cache[slot].absent ? strrchr(rest, '/') == rest : *rest == 0) cache[slot].path[0] = 0;
  }
  pthread_mutex_unlock(&lock);
}

static long cached_statx(const char *path, long flags, long mask, struct statx *stats) {
  pthread_mutex_lock(&lock);
  int slot = 0;
  while (slot < SLOTS && strcmp(cache[slot].path, path) != 0) slot++;
  if (slot == SLOTS) {
    for (slot = 0; cache[slot].path[0];) if (++slot == SLOTS) abort();
    strcpy(cache[slot].path, path);
    cache[slot].absent = REAL(syscall)(SYS_statx, AT_FDCWD, path, flags, mask, &cache[slot].stats) != 0;
  }
  const int absent = cache[slot].absent;
  *stats = cache[slot].stats;
  pthread_mutex_unlock(&lock);
  errno = ENOENT;
  return absent ? -1 : 0;
}

// libuv makes each stat this way.
long syscall(long number, ...) {
  long given[6];
  va_list list;
  va_start(list, number);
  for (int index = 0; index < 6; index++) given[index] = va_arg(list, long);
  va_end(list);
  if (number == SYS_statx && is_shared((char *)given[1]))
    return cached_statx((char *)given[1], given[2], given[3], (struct statx *)given[4]);
  return REAL(syscall)(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

int open64(const char *path, int flags, ...) {
  va_list list;
  va_start(list, flags);
  const int mode = va_arg(list, int);
  va_end(list);
  opened(path);
  return REAL(open64)(path, flags, mode);
}

DIR *opendir(const char *path) {
  opened(path);
  return REAL(opendir)(path);
}

int scandir64(const char *path, struct dirent64 ***names, int (*filter)(const struct dirent64 *),
              int (*order)(const struct dirent64 **, const struct dirent64 **)) {
  opened(path);
  return REAL(scandir64)(path, names, filter, order);
}`;
