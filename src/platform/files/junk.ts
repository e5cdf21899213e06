/** What editors, file managers and tools leave among a user's files. Paths are relative to the folder that is checked. */
import { closeSync, openSync, readdirSync, readSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { errorCode } from '../../errors.js';
import { onDisk } from './names.js';
import { statIfPresent } from './paths.js';

/** Matches a path in which a file or folder has one of these names. */
function named(...names: RegExp[]): RegExp {
  return new RegExp(`(^|/)(${names.map(({ source }) => source).join('|')})(/|$)`);
}

/** A file that was deleted while it was open, which NFS or FUSE keeps until it is closed. */
const DELETED_FILE = named(/\.nfs[^/]*/, /\.fuse_hidden[0-9a-f]+/);

/** Files that exist while an editor has a file open, or saves it. */
const EDITOR_FILE = named(
  /\.([^/]*\.)?sw[a-px]/, // Vim and nano
  /[^/]+\.sw[op]/,
  /\.#[^/]+/, // Emacs
  /#[^/]+#/,
  /\.~[^/]+/, // Jupyter and LibreOffice
  /~\$[^/]+/, // Microsoft Office
  /\.[^/]+\.kate-swp/,
  /\.goutputstream-\w+/,
  /[^/]+___jb_(tmp|old)___/,
);

const TOOL_FILE = named(
  /[^/]+~/,
  /\.DS_Store|\._[^/]+|\.AppleDouble|Thumbs\.db/,
  /\.ipynb_checkpoints|\.virtual_documents/,
  /[^/]+\.egg-info/,
  /\.(pytest|mypy|ruff)_cache|\.hypothesis|pytest-cache-files-\w+/,
);

/** `datasets` writes the result of a `map` or a `shuffle` to a temporary file beside the data, and renames that. */
const DATASETS_CACHE = /(^|\/)cache-[^/]+\.arrow(\.lock)?$/;
const PYTHON_TEMPORARY = /(^|\/)tmp[a-z0-9_]{8}$/;

/** Lock files, and the file with which Vim tests a folder. With anything in it, such a file is data, as `uv.lock` is. */
const JUNK_IF_EMPTY = /(^|\/)4913$|\.lock$/;

/** How the files of Vim, nano, and the Finder (two kinds) begin. */
const SIGNATURES = ['b0VIM', 'b0nano', '\0\0\0\x01Bud1', '\0\x05\x16\x07'];

function holdsArrowFiles(folder: string): boolean {
  const isFolder = statIfPresent(folder)?.isDirectory() === true;
  return isFolder && readdirSync(onDisk(folder)).some((name) => name.endsWith('.arrow'));
}

function firstBytes(path: string): string {
  const bytes = Buffer.alloc(8);
  const fd = openSync(onDisk(path), 'r');
  try {
    return bytes.toString('latin1', 0, readSync(fd, bytes));
  } finally {
    closeSync(fd);
  }
}

/** Whether the name alone shows that a file is an editor's or a tool's, and holds no data. */
export function hasJunkName(path: string): boolean {
  return TOOL_FILE.test(path) || EDITOR_FILE.test(path) || DELETED_FILE.test(path);
}

/** Whether a file is junk. A folder's path ends in a slash, and the file need not exist any more. */
export function isJunk(root: string, path: string): boolean {
  if (hasJunkName(path) || DATASETS_CACHE.test(path)) return true;
  if (PYTHON_TEMPORARY.test(path)) return holdsArrowFiles(`${root}/${dirname(path)}`);
  return JUNK_IF_EMPTY.test(path) && !statIfPresent(`${root}/${path}`)?.size;
}

/** Whether this is the name of a model card or a signature, which can only be written once their model is sealed. */
export function isCardOrSignature(path: string): boolean {
  return /(^|\/)(README\.md|[^/]+\.sig)$/.test(path);
}

/** Whether the program that made such a file also removes it. */
export function isShortLived(path: string, isEmpty: boolean): boolean {
  return EDITOR_FILE.test(path) || DELETED_FILE.test(path) || (isEmpty && path.endsWith('.lock'));
}

/** Whether its content, not just its name, shows that an editor, the Finder or the file system wrote this file. */
export function isProvenJunk(root: string, path: string): boolean {
  if (!hasJunkName(basename(path)) || path.endsWith('/')) return false;
  if (/(^|\/)\.nfs[0-9a-f]{24}$/.test(path)) return true;
  const stats = statIfPresent(`${root}/${path}`);
  // The lock of Emacs is a link that leads nowhere.
  if (!stats?.isFile()) return !stats && EDITOR_FILE.test(path);
  try {
    const start = firstBytes(`${root}/${path}`);
    return SIGNATURES.some((signature) => start.startsWith(signature));
  } catch (error) {
    // Another user's editor makes a swap file that only its owner may read.
    if (errorCode(error) === 'EACCES' || errorCode(error) === 'ENOENT') return EDITOR_FILE.test(path);
    throw error;
  }
}
