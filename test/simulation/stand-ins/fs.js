/** `node:fs` on the simulated disk. The package's own files are read from the real one. */
import * as real from 'node:fs';
import { normalize } from 'node:path';
import { ROOT, systemError } from '../disk.js';
import { machine } from '../machine.js';

export * from 'node:fs';

const isReal = (path) => typeof path === 'string' && !path.startsWith(ROOT) && path !== '/';
const answers = new Map([['readFileSync /proc/self/mounts', '']]);

function askReal(call, path, options) {
  const question = `${call} ${path}`;
  if (!answers.has(question)) answers.set(question, real[call](path, options));
  return answers.get(question);
}

const { O_CREAT, O_RDWR, O_WRONLY } = real.constants;

const disk = () => machine.disk;

function opened(fd) {
  machine.enter();
  return machine.caller.descriptors.get(fd);
}

class Stats {
  constructor({ ino, entries, text, changed, link }, { bigint = false } = {}) {
    const as = bigint ? BigInt : Number;
    this.isFolder = entries !== null;
    this.isLink = link !== undefined;
    this.dev = this.nlink = as(1);
    this.ino = this.birthtimeNs = as(ino);
    this.size = as(Buffer.byteLength(text));
    this.mtimeNs = this.ctimeNs = this.ctimeMs = as(changed);
    this.mode = as(0o600);
  }

  isDirectory() {
    return this.isFolder;
  }

  isFile() {
    return !this.isFolder && !this.isLink;
  }

  isSymbolicLink() {
    return this.isLink;
  }
}

function stat(path, options, followsLast) {
  const node = disk()[options?.throwIfNoEntry === false ? 'find' : 'get'](path, followsLast);
  return node && new Stats(node, options);
}

export const statSync = (path, options) => stat(path, options, true);
export const lstatSync = (path, options) => stat(path, options, false);
export const readlinkSync = (path) => Buffer.from(disk().get(path, false).link);
/** Every file has the same mode, and times that follow its changes. */
export const chmodSync = () => machine.enter();
export const utimesSync = chmodSync;

export function symlinkSync(link, path) {
  machine.change('write', path);
  disk().symlink(link, path);
}

export const fstatSync = (fd, options) => new Stats(opened(fd).node, options);
export const accessSync = (path) => void disk().get(path);
export const existsSync = (path) => (isReal(path) ? askReal('existsSync', path) : !!disk().find(path));
export const realpathSync = {
  native: (path) => disk().get(path) && normalize(path).replace(/(?<=.)\/$/, ''),
};

export function readFileSync(path, encoding) {
  if (isReal(path)) return askReal('readFileSync', path, encoding);
  const { text } = disk().get(path);
  return encoding ? text : Buffer.from(text);
}

export function readdirSync(path, options) {
  if (path === '/proc') return [...machine.processes.keys()].map(String);
  if (isReal(path)) return askReal('readdirSync', path, options);
  const { entries } = disk().get(path);
  if (!options?.withFileTypes) return [...entries.keys()];
  return [...entries].map(([name, node]) => Object.assign(new Stats(node), { name }));
}

export function openSync(path, flags) {
  machine.enter();
  const onlyReads = typeof flags === 'number' ? (flags & (O_WRONLY | O_RDWR | O_CREAT)) === 0 : flags === 'r';
  if (!onlyReads && !disk().find(path)) machine.change('write', path);
  return machine.open(machine.caller, onlyReads ? disk().get(path) : disk().touch(path));
}

export function readSync(fd, into, offset = 0, length = into.length, position = null) {
  const description = opened(fd);
  const from = position ?? description.position;
  const bytes = Buffer.from(description.node.text).subarray(from, from + length);
  if (position === null) description.position += bytes.length;
  return bytes.copy(into, offset);
}

export function closeSync(fd) {
  const { caller } = machine;
  machine.assert(!caller.alive || caller.descriptors.has(fd), `descriptor ${fd} was closed twice`);
  machine.close(caller, fd);
}

export function fsyncSync(fd) {
  machine.change('sync', `descriptor ${fd}`);
  machine.disk.sync(opened(fd).node);
}

export function writeFileSync(path, text, { flag, flush } = {}) {
  machine.enter();
  if (flag === 'wx' && disk().find(path)) throw systemError('EEXIST', path);
  disk().write(path, '');
  machine.change('write', path);
  const file = disk().write(path, String(text));
  if (!flush) return;
  machine.change('sync', path);
  machine.disk.sync(file);
}

export const copyFileSync = (from, to) => writeFileSync(to, disk().get(from).text);

export function mkdirSync(path, { recursive } = {}) {
  if (!disk().find(path)) machine.change('write', path);
  return recursive ? disk().makeFolders(path) : disk().makeFolder(path);
}

export function renameSync(from, to) {
  machine.change('rename', to);
  machine.disk.rename(from, to);
}

export function rmSync(path) {
  machine.change('rename', path);
  machine.disk.remove(path);
}

export function rmdirSync(path) {
  if (disk().get(path).entries.size > 0) throw systemError('ENOTEMPTY', path);
  rmSync(path);
}
