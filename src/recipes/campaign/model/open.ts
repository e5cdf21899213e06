/** What `score`, `generate` and `export` work on: an artifact, a model folder or a hub model. */
import { existsSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { readArtifact, type Artifact } from '../artifact/read.js';
import { readCampaign } from '../config/submission.js';
import { CONFIG_FILE } from '../distill/workspace.js';
import { readModelFolder, type FloatModel } from './folder.js';
import { locateModel, type OnDownload } from './hub.js';
import { readTokenizer, Tokenizer } from './tokenizer.js';

export type Subject =
  | { readonly kind: 'artifact'; readonly path: string; readonly model: Artifact }
  | { readonly kind: 'folder'; readonly path: string; readonly model: FloatModel };

export async function readSubject(given: string, onDownload: OnDownload): Promise<Subject> {
  if (statSync(given, { throwIfNoEntry: false })?.isFile())
    return { kind: 'artifact', path: given, model: readArtifact(given) };
  if (given.endsWith('.gguf'))
    throw new TritiumError('input', `${given}: there is no such artifact; check the path`);
  const path = await locateModel(given, onDownload);
  return { kind: 'folder', path, model: readModelFolder(path) };
}

/** The source model of the campaign whose config lies beside this artifact and names it. */
function campaignModelOf(artifact: string): string | undefined {
  const config = join(dirname(artifact), CONFIG_FILE);
  if (!existsSync(config)) return undefined;
  const { places } = readCampaign(config);
  return places.artifact.identity === pathIdentity(artifact) ? places.model_dir.path : undefined;
}

/** The model folder that the subject's tokenizer is in, unless it is in the subject. `other` names another's. */
export async function tokenizerFolderOf(
  subject: Subject,
  other: string | undefined,
  onDownload: OnDownload,
): Promise<string | undefined> {
  if (other !== undefined) return locateModel(other, onDownload);
  if (subject.kind === 'folder') return subject.path;
  return subject.model.tokenizer ? undefined : campaignModelOf(subject.path);
}

export function tokenizerOf(subject: Subject, folder: string | undefined): Tokenizer {
  if (folder !== undefined) return readTokenizer(folder);
  if (subject.kind === 'artifact' && subject.model.tokenizer) return new Tokenizer(subject.model.tokenizer);
  throw new TritiumError('input', `${subject.path} is an artifact with no tokenizer; add --tokenizer MODEL`);
}
