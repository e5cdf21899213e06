/** Lists the files of evidence and checkpoints. A folder's listing is a blob, and so is a long checkpoint's. */
import type { Evidence, FileDigest } from '../../events/values.js';
import type { EventData } from '../../events/vocabulary.js';
import type { BlobLookup } from './rules.js';

/** Every empty file has this digest. */
export const EMPTY_FILE = 'blake3:af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262';

/** An entry of a folder's listing: a file, a link, or a link with the digest of the file that it leads to. */
export interface ListedFile {
  readonly digest?: string;
  readonly link?: string;
  readonly path: string;
  /** For a link that is covered and leads to no file. A folder's entries follow, under the link's path. */
  readonly to?: 'folder' | 'nothing';
}

/** Whether the listing says what a link leads to. */
export function isCovered({ digest, to }: Omit<ListedFile, 'path'>): boolean {
  return digest !== undefined || to !== undefined;
}

/** The files of a piece of evidence. A file behind a covered link has the link's path, and other links are left out. */
export function filesOf({ path, digest, kind }: Omit<Evidence, 'bytes'>, blob: BlobLookup): FileDigest[] {
  if (kind === 'file') return [{ path, digest }];
  return (blob(digest) as ListedFile[]).flatMap((file) =>
    file.digest === undefined ? [] : [{ path: `${path}/${file.path}`, digest: file.digest }],
  );
}

export function checkpointFiles({ files }: EventData<'checkpoint.saved'>, blob: BlobLookup): FileDigest[] {
  return typeof files === 'string' ? (blob(files) as FileDigest[]) : files;
}
