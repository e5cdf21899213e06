/** What `score`, `generate` and `export` work on: an artifact, a model folder or a hub model. */
import { statSync } from 'node:fs';
import { TritiumError } from '../events/errors.js';
import { readArtifact, type Artifact } from './artifact/read.js';
import { readModelFolder, type FloatModel } from './model/folder.js';
import { locateModel, type OnDownload } from './model/hub.js';
import { readTokenizerFiles, type TokenizerFiles } from './model/tokenizer-files.js';

export type Subject =
  | { readonly kind: 'artifact'; readonly path: string; readonly model: Artifact }
  | { readonly kind: 'folder'; readonly path: string; readonly model: FloatModel };

export async function readSubject(given: string, onDownload: OnDownload): Promise<Subject> {
  if (statSync(given, { throwIfNoEntry: false })?.isFile())
    return { kind: 'artifact', path: given, model: await readArtifact(given) };
  if (given.endsWith('.gguf'))
    throw new TritiumError('input', `${given}: there is no such artifact; check the path`);
  const path = await locateModel(given, onDownload);
  return { kind: 'folder', path, model: readModelFolder(path) };
}

/** Those of the `other` model if one is named, else the subject's own. */
export async function tokenizerFilesOf(
  subject: Subject,
  other: string | undefined,
  onDownload: OnDownload,
): Promise<TokenizerFiles> {
  if (other !== undefined) return readTokenizerFiles(await locateModel(other, onDownload));
  if (subject.kind === 'folder') return readTokenizerFiles(subject.path);
  if (subject.model.tokenizer) return subject.model.tokenizer;
  throw new TritiumError('input', `${subject.path} is an artifact with no tokenizer; add --tokenizer MODEL`);
}
