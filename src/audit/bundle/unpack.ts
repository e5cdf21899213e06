/** Lays out a verified bundle as plain files. The folder is new and gets no symlinks, so no path can lead out of it. */
import { closeSync, linkSync, mkdirSync, openSync, writeFileSync } from 'node:fs';
import { dirname, join, posix } from 'node:path';
import { evidenceFiles, sealedLinks } from '../../evidence/files.js';
import { isPossiblePath, onDisk } from '../../platform/files/names.js';
import type { LedgerState, RunState } from '../../projections/run/state.js';
import type { RulesByRecipe } from '../../recipes/recipe.js';
import type { BundleFile } from './file.js';
import { BUNDLE_LIMITS } from './format.js';
import { historyIn } from './history.js';

const BLOCK_BYTES = 4096;

function create(path: string, fill: (write: (bytes: string | Buffer) => void) => void): void {
  mkdirSync(onDisk(dirname(path)), { recursive: true });
  const fd = openSync(onDisk(path), 'wx');
  try {
    fill((bytes) => writeFileSync(fd, bytes));
  } finally {
    closeSync(fd);
  }
}

/** Where a path lay on the run's machine. Resolving from the root leaves no `..` that could climb. */
function originalPlace(run: RunState, path: string): string[] {
  return posix
    .resolve('/', run.folder, isPossiblePath(path) ? path : path.replaceAll('\0', '_'))
    .split('/')
    .slice(1);
}

/** The files keep their places relative to one another, below the deepest folder that holds them all. */
function unpackEvidence(file: BundleFile, run: RunState, folder: string): void {
  const places = evidenceFiles(run, file, BUNDLE_LIMITS.files).map(({ path, digest }) => ({
    names: originalPlace(run, path),
    digest,
  }));
  let shared = originalPlace(run, '.');
  for (const { names } of places) {
    const depth = shared.findIndex((name, index) => index >= names.length - 1 || names[index] !== name);
    if (depth >= 0) shared = shared.slice(0, depth);
  }
  const byTarget = new Map(
    places.map(({ names, digest }) => [join(folder, ...names.slice(shared.length)), digest]),
  );
  const written = new Map<string, string>();
  for (const [target, digest] of byTarget) {
    const [place, twin] = [file.files.get(digest), written.get(digest)];
    // A large file that is named again and again must not fill the disk.
    if (twin !== undefined && (place?.bytes ?? 0) > BLOCK_BYTES) {
      mkdirSync(onDisk(dirname(target)), { recursive: true });
      linkSync(onDisk(twin), onDisk(target));
    } else if (place) {
      create(target, (write) => file.readFile(place, write));
      written.set(digest, target);
    }
  }
}

function unpackRun(file: BundleFile, run: RunState, folder: string, recipes: RulesByRecipe): void {
  create(join(folder, 'plan.json'), (write) => write(file.text(run.plan)));
  create(join(folder, 'source.txt'), (write) => write(file.text(run.sourceDigest)));
  if (run.attestations.size > 0) {
    create(join(folder, 'provenance.intoto.jsonl'), (write) =>
      run.attestations.forEach(({ envelope }) => write(`${file.text(envelope)}\n`)),
    );
  }
  const ended = run.attempts.findLast((attempt) => attempt.ended)?.ended;
  const pieces = ended && recipes.get(run.recipe)?.report?.render(historyIn(file, run, ended.seq));
  if (pieces) {
    create(join(folder, 'report.json'), (write) => {
      for (const piece of pieces) write(piece);
    });
  }
  const links = file.files.size > 0 ? sealedLinks(run, file) : [];
  if (links.length > 0)
    create(join(folder, 'links.json'), (write) => write(`${JSON.stringify(links, null, 2)}\n`));
  if (file.files.size > 0) unpackEvidence(file, run, join(folder, 'evidence'));
}

export function folderOfRun(file: BundleFile, run: RunState, folder: string): string {
  return file.header.run === null ? join(folder, run.id) : folder;
}

export function unpackBundle(
  file: BundleFile,
  state: LedgerState,
  folder: string,
  recipes: RulesByRecipe,
): void {
  create(join(folder, 'head.txt'), (write) => write(file.header.head));
  create(join(folder, 'events.jsonl'), (write) => {
    for (const leaves of file.leaves())
      if ('body' in leaves) write(Buffer.concat([leaves.body, Buffer.from('\n')]));
  });
  for (const run of state.runs.values()) unpackRun(file, run, folderOfRun(file, run, folder), recipes);
}
