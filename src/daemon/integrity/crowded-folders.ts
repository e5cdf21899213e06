/**
 * Watches the sealed files of a folder that has many of them, with one watch for all. chokidar hands each event in a
 * folder to every file that it watches there, which makes each stage of a long plan slower than the last.
 */
import { statSync, watch, type FSWatcher } from 'node:fs';
import { basename, join } from 'node:path';
import { errorCode } from '../../errors.js';

/** This many files of a folder are left to chokidar, which also follows a folder that is deleted and made again. */
const MAX_FILES_WATCHED_SINGLY = 16;

interface Folder {
  files: number;
  shared?: { readonly inode: number; readonly watcher: FSWatcher };
}

export class CrowdedFolders {
  private readonly folders = new Map<string, Folder>();

  /** `onChange` gets the path of a folder's entry, or of the folder itself. */
  constructor(private readonly onChange: (path: string) => void) {}

  /** Counts a file in a folder, and returns whether the folder's shared watch covers it. */
  add(path: string): boolean {
    const folder = this.folders.get(path) ?? { files: 0 };
    this.folders.set(path, folder);
    if (++folder.files <= MAX_FILES_WATCHED_SINGLY) return false;
    try {
      const { ino: inode } = statSync(path);
      if (folder.shared?.inode === inode) return true;
      const watcher = watch(path, (_event, name) =>
        this.onChange(name === null || name === basename(path) ? path : join(path, name)),
      );
      watcher.on('error', () => this.onChange(path));
      folder.shared?.watcher.close();
      folder.shared = { inode, watcher };
      return true;
    } catch (error) {
      if (errorCode(error) === undefined) throw error;
      return false;
    }
  }

  remove(path: string): void {
    const folder = this.folders.get(path);
    if (!folder || --folder.files > 0) return;
    folder.shared?.watcher.close();
    this.folders.delete(path);
  }

  close(): void {
    for (const { shared } of this.folders.values()) shared?.watcher.close();
    this.folders.clear();
  }
}
