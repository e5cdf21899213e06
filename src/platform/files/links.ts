/** Where a link inside an output leads, which decides whether a seal covers its target. */
import { accessSync, constants } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import { errorCode } from '../../errors.js';
import { onDisk, readLink, realPath } from './names.js';
import { contains, pathIdentity, statIfPresent } from './paths.js';

/** What the system's updates replace, such as a virtual environment's Python, and what is no file at all. */
const SYSTEM_PATH =
  /^((\/usr(\/local)?)?\/(s?bin|lib(32|64|exec)?|include|share)|\/usr\/local\/cuda[^/]*|\/etc|\/proc|\/sys|\/dev(?!\/shm)|\/nix\/store)(\/|$)/;

/** After `name/..` a path is wherever `name` leads, which its text does not show. */
const CLIMBS_FROM_A_NAME = /(^|\/)(?!\.\.?\/)[^/]+\/(.*\/)?\.\.(\/|$)/;

/** Returns the path that a link's text names, which may be another link. */
function firstHop(link: string, text: string): string {
  return resolve(pathIdentity(dirname(link)), text);
}

/** The path of the link's target within a folder, if its text shows that it stays there. `folder` must be a real path. */
export function targetWithin(folder: string, link: string): string | undefined {
  const text = readLink(link);
  const hop = firstHop(link, text);
  return contains(folder, hop) && !CLIMBS_FROM_A_NAME.test(text) ? relative(folder, hop) : undefined;
}

/** Whether a file can be read, or a folder listed and entered. A missing path counts as readable. */
export function isReadable(path: string): boolean {
  try {
    const stats = statIfPresent(path);
    if (stats) accessSync(onDisk(path), constants.R_OK | (stats.isDirectory() ? constants.X_OK : 0));
    return true;
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return true;
    if (['EACCES', 'EPERM', 'ENAMETOOLONG'].includes(errorCode(error) ?? '')) return false;
    throw error;
  }
}

/** Whether a seal can cover the link's target. `trail`, the real folders of the links that led here, shows loops. */
export function canBeCovered(link: string, trail: readonly string[]): boolean {
  if (SYSTEM_PATH.test(firstHop(link, readLink(link))) || !isReadable(link)) return false;
  if (!statIfPresent(link)) return true;
  const target = realPath(link);
  const isLoop = [...trail, realPath(dirname(link))].some((folder) => contains(target, folder));
  return !isLoop && !SYSTEM_PATH.test(target);
}

/** Returns the absolute paths that a link with this text depends on: the one that it names, and where that leads. */
export function pathsBehind(link: string, text: string): string[] {
  const places = new Set<string>();
  try {
    places.add(firstHop(link, text));
    places.add(pathIdentity(text, dirname(link)));
  } catch (error) {
    if (!['EACCES', 'ELOOP', 'ENAMETOOLONG'].includes(errorCode(error) ?? '')) throw error;
  }
  return [...places];
}
