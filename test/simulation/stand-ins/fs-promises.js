import { closeSync, fsyncSync, openSync, readdirSync, rmSync, statSync } from './fs.js';

export * from 'node:fs/promises';

export const rm = async (path) => rmSync(path);
export const lstat = async (path) => statSync(String(path));
export const readdir = async (path) => readdirSync(path).map((name) => Buffer.from(name));
export async function open(path) {
  const fd = openSync(path, 'r');
  return { sync: async () => fsyncSync(fd), close: async () => closeSync(fd) };
}
