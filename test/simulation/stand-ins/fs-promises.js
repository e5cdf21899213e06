import {
  closeSync,
  copyFileSync,
  fsyncSync,
  mkdirSync,
  openSync,
  readdirSync,
  rmSync,
  statSync,
} from './fs.js';

export * from 'node:fs/promises';

export const rm = async (path) => rmSync(path);
export const mkdir = async (path, options) => mkdirSync(path, options);
export async function cp(from, to, { filter }) {
  if (!filter(from)) return;
  if (statSync(from).isFile()) return copyFileSync(from, to);
  mkdirSync(to);
  for (const name of readdirSync(from)) await cp(`${from}/${name}`, `${to}/${name}`, { filter });
}
export const lstat = async (path) => statSync(String(path));
export const readdir = async (path) => readdirSync(path).map((name) => Buffer.from(name));
export async function open(path) {
  const fd = openSync(path, 'r');
  return { sync: async () => fsyncSync(fd), close: async () => closeSync(fd) };
}
