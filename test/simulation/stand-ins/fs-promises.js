import { readdirSync, rmSync, statSync } from './fs.js';

export * from 'node:fs/promises';

export const rm = async (path) => rmSync(path);
export const lstat = async (path) => statSync(String(path));
export const readdir = async (path) => readdirSync(path).map((name) => Buffer.from(name));
/** The daemon opens a job's files only to refresh a network file system's cache. */
export const open = async (path) => statSync(path) && { close: async () => {} };
