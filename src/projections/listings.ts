/** Evidence and checkpoints file by file. A folder's listing is a blob, and so is a long checkpoint's. */
import type { Evidence, FileDigest } from '../events/values.js';
import type { EventData } from '../events/vocabulary.js';
import type { BlobLookup } from './rules.js';

/** Links inside a folder have no bytes of their own, and are left out. */
export function filesOf({ path, digest, kind }: Omit<Evidence, 'bytes'>, blob: BlobLookup): FileDigest[] {
  if (kind === 'file') return [{ path, digest }];
  return (blob(digest) as { path: string; digest?: string }[]).flatMap((file) =>
    file.digest === undefined ? [] : [{ path: `${path}/${file.path}`, digest: file.digest }],
  );
}

export function checkpointFiles({ files }: EventData<'checkpoint.saved'>, blob: BlobLookup): FileDigest[] {
  return typeof files === 'string' ? (blob(files) as FileDigest[]) : files;
}
