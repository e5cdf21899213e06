// Raw inotify events. Node's fs.watch cannot tell a write from a change of a file's times.
#pragma once

#include <napi.h>

// inotifyOpen(): a non-blocking descriptor, or -1 when the user has no instance left.
Napi::Value InotifyOpen(const Napi::CallbackInfo& info);

// inotifyAdd(fd, path, mask): the watch's number, or -1 when the path cannot be watched. The path is bytes.
Napi::Value InotifyAdd(const Napi::CallbackInfo& info);

// inotifyHasEvents(fd): whether a read would return any. In Node, a read that finds none costs an exception.
Napi::Value InotifyHasEvents(const Napi::CallbackInfo& info);

// inotifyRemove(fd, watch). A watch that ended with its file is no error.
void InotifyRemove(const Napi::CallbackInfo& info);
