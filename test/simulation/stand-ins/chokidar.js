/** A watcher that hears nothing, as on a file system without inotify. The daemon must manage by polling. */
export function watch() {
  const watcher = { on: () => watcher, add() {}, unwatch() {}, close: () => Promise.resolve() };
  return watcher;
}
