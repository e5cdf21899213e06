/** The marker by which a checkout remembers the working trees that its sources came from. */
import { isAbsolute, join } from 'node:path';
import { z } from 'zod';
import { TritiumError } from '../errors.js';
import { readTextIfPresent, writeDurably } from '../platform/files/durable.js';
import { makePrivateFolder, PRIVATE_FOLDER } from '../platform/run-folder.js';

const marker = z.object({ origins: z.array(z.string().refine(isAbsolute)) });

export function originMarker(folder: string): string {
  return join(folder, PRIVATE_FOLDER, 'origin');
}

export function writeOrigins(folder: string, run: string, origins: readonly string[]): void {
  makePrivateFolder(folder);
  writeDurably(originMarker(folder), `${JSON.stringify({ run, origins })}\n`);
}

/** Returns nothing for a folder that is not a checkout. */
export function readOrigins(folder: string): string[] {
  const text = readTextIfPresent(originMarker(folder));
  try {
    return text === undefined ? [] : marker.parse(JSON.parse(text)).origins.filter((each) => each !== folder);
  } catch (error) {
    throw new TritiumError(
      'input',
      `${originMarker(folder)} is damaged; check the run out again, or delete the file if your environment installs this folder`,
      { cause: error },
    );
  }
}
