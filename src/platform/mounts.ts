/** What is mounted where. */
import { readTextIfPresent } from './durable-files.js';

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
