/** Opens the model that `score`, `generate` or `export` was given: a GGUF file, a folder or a hub name. */
import { existsSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { readCampaign } from '../config/paths.js';
import { CONFIG_FILE } from '../distill/defaults.js';
import { readArtifact, type Artifact } from '../formats/artifact/read.js';
import { MODEL_CONFIG_FILE } from './config.js';
import { readModelFolder, type FloatModel } from './folder.js';
import { locateModel, type OnDownload } from './hub.js';
import { TOKENIZER_FILE, type TokenizerVersion } from './tokenizer-files.js';
import { requireMatchingTokenizer } from './tokenizer-match.js';
import { readTokenizer, Tokenizer } from './tokenizer.js';

export type OpenedModel =
  | { readonly kind: 'artifact'; readonly path: string; readonly model: Artifact }
  | { readonly kind: 'folder'; readonly path: string; readonly model: FloatModel };

/** Names the right path for a model's file given in place of its folder, or a campaign's folder in place of its artifact. */
function refuseNearMiss(given: string): void {
  if (given.endsWith('.safetensors') && statSync(given, { throwIfNoEntry: false })?.isFile())
    throw new TritiumError('input', `${given} is only a part of a model; name its folder, ${dirname(given)}`);
  const config = join(given, CONFIG_FILE);
  if (existsSync(config) && !existsSync(join(given, MODEL_CONFIG_FILE))) {
    const artifact = readCampaign(config).paths.artifact.path;
    throw new TritiumError('input', `${given} is a campaign's folder; name its artifact, ${artifact}`);
  }
}

export async function openModel(given: string, onDownload: OnDownload): Promise<OpenedModel> {
  refuseNearMiss(given);
  if (statSync(given, { throwIfNoEntry: false })?.isFile())
    return { kind: 'artifact', path: given, model: readArtifact(given) };
  if (given.endsWith('.gguf'))
    throw new TritiumError('input', `${given}: there is no such artifact; check the path`);
  const path = await locateModel(given, onDownload);
  return { kind: 'folder', path, model: readModelFolder(path) };
}

/** Returns the source model's folder, if a campaign config beside the artifact names this artifact. */
function findSourceModel(artifact: string): string | undefined {
  const config = join(dirname(artifact), CONFIG_FILE);
  if (!existsSync(config)) return undefined;
  const { paths } = readCampaign(config);
  return paths.artifact.identity === pathIdentity(artifact) ? paths.model_dir.path : undefined;
}

/** Returns the folder to take the tokenizer from, or undefined if it is embedded. `other` is `--tokenizer`. */
export async function findTokenizerFolder(
  opened: OpenedModel,
  other: string | undefined,
  onDownload: OnDownload,
): Promise<string | undefined> {
  if (other !== undefined) {
    const folder = await locateModel(other, onDownload);
    requireMatchingTokenizer(opened, folder, () => findSourceModel(opened.path));
    return folder;
  }
  if (opened.kind === 'folder') return opened.path;
  return opened.model.tokenizer ? undefined : findSourceModel(opened.path);
}

export function hasTokenizer(opened: OpenedModel): boolean {
  if (opened.kind === 'folder') return existsSync(join(opened.path, TOKENIZER_FILE));
  return opened.model.tokenizer !== undefined || findSourceModel(opened.path) !== undefined;
}

export function loadTokenizer(
  opened: OpenedModel,
  folder: string | undefined,
  version?: TokenizerVersion,
): Tokenizer {
  if (folder !== undefined) return readTokenizer(folder, { version });
  if (opened.kind === 'artifact' && opened.model.tokenizer)
    return new Tokenizer(opened.model.tokenizer, version);
  const isStock = opened.kind === 'artifact' && opened.model.stock;
  const problem = isStock
    ? 'has no tokenizer of a kind that tritium can rebuild'
    : 'is an artifact with no tokenizer';
  throw new TritiumError('input', `${opened.path} ${problem}; add --tokenizer MODEL`);
}
