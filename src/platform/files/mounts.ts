/** What is mounted where. */
import { statSync } from 'node:fs';
import { errorCode } from '../../errors.js';
import { readTextIfPresent } from './durable.js';

export interface Mount {
  readonly point: string;
  readonly type: string;
}

export function readMountTable(): string {
  return readTextIfPresent('/proc/self/mounts') ?? '';
}

/** In the order of mounting. */
export function parseMounts(table: string): Mount[] {
  const unescaped = (text: string): string =>
    text.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
  return table
    .split('\n')
    .map((line) => line.split(' '))
    .map(([, point = '', type = '']) => ({ point: unescaped(point), type }))
    .filter(({ point }) => point !== '');
}

/** Whether two paths show one folder, as a bind mount and its source do. */
export function isSameFolder(left: string, right: string): boolean {
  if (left === right) return true;
  try {
    const [one, other] = [statSync(left, { bigint: true }), statSync(right, { bigint: true })];
    return one.isDirectory() && one.dev === other.dev && one.ino === other.ino;
  } catch (error) {
    if (errorCode(error) === undefined) throw error;
    return false;
  }
}
