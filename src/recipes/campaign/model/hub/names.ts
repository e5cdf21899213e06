/** Hub names, and where the cache that all Hugging Face libraries share keeps each model. */
import { basename, join } from 'node:path';
import { hubCache } from './settings.js';

export const DEFAULT_BRANCH = 'main';
export const COMMIT = /^([0-9a-f]{40}|[0-9a-f]{64})$/;
/** No part of a revision starts with a dot, so it cannot lead out of the cache's `refs` folder. */
const HUB_NAME = /^(\w[\w.-]*\/\w[\w.-]*)(?:@(\w[\w.+=-]*(?:\/\w[\w.+=-]*)*))?$/;
const SNAPSHOT = /\/models--([\w.-]+?)--([\w.-]+)\/snapshots\/([0-9a-f]{40}|[0-9a-f]{64})$/;

export interface HubName {
  /** OWNER/NAME. */
  readonly name: string;
  /** A branch, tag or commit. */
  readonly revision?: string;
}

export function parseHubName(given: string): HubName | undefined {
  const [, name, revision] = HUB_NAME.exec(given) ?? [];
  return name === undefined ? undefined : { name, revision };
}

export function repositoryFolder(name: string): string {
  return join(hubCache(), `models--${name.replace('/', '--')}`);
}

/** The empty file with which Hugging Face's libraries record that a snapshot's commit has no such `file`. */
export function missingFileMarker(snapshot: string, file: string): string {
  return join(snapshot, '../../.no_exist', basename(snapshot), file);
}

/** Returns the model and commit that a folder holds, if its path is that of a snapshot in a hub cache. */
export function hubModelAt(folder: string): { name: string; commit: string } | undefined {
  const [, owner = '', name = '', commit] = SNAPSHOT.exec(folder) ?? [];
  return commit === undefined ? undefined : { name: `${owner}/${name}`, commit };
}
