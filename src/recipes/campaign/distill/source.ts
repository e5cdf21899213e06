/** The model that `distill` was given. A campaign keeps the commit that it started with, though the branch moves. */
import { basename, join, resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { entryExists } from '../../../platform/files/paths.js';
import { readCampaign } from '../config/paths.js';
import { hubNameOf, locateModel, type OnDownload } from '../model/hub.js';
import { hubModelAt } from '../model/hub/names.js';
import { hasWholeTokenizer, isUsable, snapshotFolder } from '../model/hub/snapshot.js';
import { CONFIG_FILE } from './defaults.js';

export function defaultOutput(model: string, isForLlamaCpp: boolean): string {
  return `${basename(hubNameOf(model)?.name ?? resolve(model))}-${isForLlamaCpp ? 'gguf' : 'ternary'}`;
}

/** Returns the model's folder, for the campaign in `output`, which may not exist yet. */
export async function locateSource(model: string, output: string, onDownload: OnDownload): Promise<string> {
  const named = hubNameOf(model);
  const config = join(output, CONFIG_FILE);
  const used = named && entryExists(config) && hubModelAt(readCampaign(config).paths.model_dir.path);
  if (!used || used.name !== named.name) return locateModel(model, onDownload);
  // A campaign goes on with the weights that it began with, even if their commit turns out to have an adapter.
  const cached = snapshotFolder(used.name, used.commit);
  if ((named.revision ?? used.commit) === used.commit && isUsable(cached) && hasWholeTokenizer(cached))
    return cached;
  const pinned = `${used.name}@${used.commit}`;
  const folder = await locateModel(named.revision === undefined ? pinned : model, onDownload);
  if (basename(folder) === used.commit) return folder;
  throw new TritiumError(
    'input',
    `${model} is commit ${basename(folder)}, but ${config} was made from another; name ${pinned} to resume it, or choose another --output`,
  );
}
