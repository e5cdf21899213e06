import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { errorCode } from '../../../errors.js';

/** Reads a kernel file, or returns '' if this system lacks or hides it. */
function readIfPresent(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'EACCES', 'EPERM'].includes(errorCode(error) ?? '')) return '';
    throw error;
  }
}

/** Returns one control group's CPU quota, in cores. "max" and -1 mean no limit. */
function groupQuota(folder: string): number {
  const read = (name: string): string => readIfPresent(join(folder, name)).trim();
  const unified = read('cpu.max');
  const [quota, period] = unified
    ? unified.split(' ')
    : [read('cpu.cfs_quota_us'), read('cpu.cfs_period_us')];
  const cores = Number(quota) / Number(period);
  return cores > 0 ? cores : Infinity;
}

/** The tightest quota among this process's control groups and their ancestors, in either version. */
export function quotaCores(root = '/'): number {
  let cores = Infinity;
  for (const line of readIfPresent(join(root, 'proc/self/cgroup')).split('\n')) {
    const [, controllers, group] = /^\d+:([^:]*):(.*)$/.exec(line) ?? [];
    if (controllers === undefined || group === undefined) continue;
    if (controllers !== '' && !controllers.split(',').includes('cpu')) continue;
    const mount = join(root, 'sys/fs/cgroup', controllers);
    const names = group.split('/');
    for (let depth = 1; depth <= names.length; depth++) {
      cores = Math.min(cores, groupQuota(join(mount, ...names.slice(0, depth))));
    }
  }
  return cores;
}

/** The cores that this process may really use: its affinity, within its quota. */
export function usableCores(): number {
  return Math.min(availableParallelism(), Math.ceil(quotaCores()));
}
