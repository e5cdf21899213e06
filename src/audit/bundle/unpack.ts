/** Writes a verified bundle out as plain files. The folder is new and gets no symlinks, so no path can escape it. */
import { closeSync, linkSync, mkdirSync, openSync, writeFileSync } from 'node:fs';
import { dirname, join, posix } from 'node:path';
import { evidenceFiles, sealedLinks } from '../../evidence/files.js';
import { isPossiblePath, onDisk } from '../../platform/files/names.js';
import type { LedgerState, RunState } from '../../projections/run/state.js';
import type { RulesByRecipe } from '../../recipes/recipe.js';
import type { BundleFile } from './file.js';
import { readHistory } from './history.js';

const BLOCK_BYTES = 4096;

type Content = string | ((write: (bytes: string | Buffer) => void) => void);

function create(path: string, content: Content): void {
  mkdirSync(onDisk(dirname(path)), { recursive: true });
  const fd = openSync(onDisk(path), 'wx');
  try {
    if (typeof content === 'string') writeFileSync(fd, content);
    else content((bytes) => writeFileSync(fd, bytes));
  } finally {
    closeSync(fd);
  }
}

/** Returns the segments of a path on the run's machine. Resolving from the root leaves no `..` that could escape. */
function originalSegments(run: RunState, path: string): string[] {
  const possible = isPossiblePath(path) ? path : path.replaceAll('\0', '_');
  return posix.resolve('/', run.folder, possible).split('/').slice(1);
}

/** Writes the files with their relative layout, starting at the deepest folder that holds them all. */
function unpackEvidence(file: BundleFile, run: RunState, folder: string, written: Map<string, string>): void {
  const files = evidenceFiles(run, file).map((each) => ({
    ...each,
    names: originalSegments(run, each.path),
  }));
  let shared = originalSegments(run, '.');
  for (const { names } of files) {
    const depth = shared.findIndex((name, index) => index >= names.length - 1 || names[index] !== name);
    if (depth >= 0) shared = shared.slice(0, depth);
  }
  const byTarget = new Map(
    files.map(({ names, digest }) => [join(folder, ...names.slice(shared.length)), digest]),
  );
  for (const [target, digest] of byTarget) {
    const [range, duplicate] = [file.files.get(digest), written.get(digest)];
    // Hard-link duplicates, so that a large file listed many times cannot fill the disk.
    if (duplicate !== undefined && (range?.bytes ?? 0) > BLOCK_BYTES) {
      mkdirSync(onDisk(dirname(target)), { recursive: true });
      linkSync(onDisk(duplicate), onDisk(target));
    } else if (range) {
      create(target, (write) => file.readFile(range, write));
      written.set(digest, target);
    }
  }
}

/** `written` has a path for each file that is unpacked already, by digest. */
function unpackRun(
  file: BundleFile,
  run: RunState,
  folder: string,
  recipes: RulesByRecipe,
  written: Map<string, string>,
): void {
  create(join(folder, 'plan.json'), file.text(run.plan));
  create(join(folder, 'source.txt'), file.text(run.sourceDigest));
  const envelopes = [...run.attestations.values()].map(({ envelope }) => `${file.text(envelope)}\n`);
  if (envelopes.length > 0) create(join(folder, 'provenance.intoto.jsonl'), envelopes.join(''));
  const ended = run.attempts.findLast((attempt) => attempt.ended)?.ended;
  const pieces = ended && recipes.get(run.recipe)?.report?.render(readHistory(file, run, ended.seq));
  if (pieces) {
    create(join(folder, 'report.json'), (write) => {
      for (const piece of pieces) write(piece);
    });
  }
  if (file.files.size === 0) return;
  const links = sealedLinks(run, file);
  if (links.length > 0) create(join(folder, 'links.json'), `${JSON.stringify(links, null, 2)}\n`);
  unpackEvidence(file, run, join(folder, 'evidence'), written);
}

export function folderOfRun(file: BundleFile, run: RunState, folder: string): string {
  if (file.header.run === null) return join(folder, run.id);
  return file.header.run === run.id ? folder : join(folder, 'ancestors', run.id);
}

export function unpackBundle(
  file: BundleFile,
  state: LedgerState,
  folder: string,
  recipes: RulesByRecipe,
): void {
  create(join(folder, 'head.txt'), file.header.head);
  create(join(folder, 'events.jsonl'), (write) => {
    for (const leaves of file.leaves())
      if ('body' in leaves) write(Buffer.concat([leaves.body, Buffer.from('\n')]));
  });
  const written = new Map<string, string>();
  for (const run of state.runs.values())
    unpackRun(file, run, folderOfRun(file, run, folder), recipes, written);
}
