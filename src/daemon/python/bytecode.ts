/**
 * Keeps a launch from running stale or planted bytecode. Python trusts a `.pyc` by its source's size and time, and
 * no digest covers `__pycache__`.
 */
import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { dirname, posix, resolve } from 'node:path';
import type { Evidence } from '../../events/values.js';
import { contains, pathIdentity } from '../../platform/files/paths.js';
import { liveInputs } from '../../projections/run/evidence.js';
import { bytecodeFolder } from '../../protocol/environment.js';
import type { RunContext } from '../context.js';

const LIBRARY_FOLDER = /\/(lib(64)?\/(python|pypy)\d[^/]*|(site|dist)-packages)(\/|$)/;

/** The Python files of each folder that is an input or output. A listing can be long, so it is read once. */
const moduleLists = new WeakMap<Evidence, string[]>();

function modulesOf({ ledger }: RunContext, evidence: Evidence): string[] {
  const { kind, path: root, digest } = evidence;
  if (kind === 'file') return root.endsWith('.py') ? [posix.join(root)] : [];
  let modules = moduleLists.get(evidence);
  if (!modules) {
    modules = [];
    for (const file of ledger.store.blobs.listing(digest))
      if (file.digest !== undefined && file.path.endsWith('.py')) modules.push(posix.join(root, file.path));
    moduleLists.set(evidence, modules);
  }
  return modules;
}

/** Deletes the files under `folder`, apart from the folders that `isKept`. Another launch may be writing there. */
function purge(folder: Buffer, isKept: (folder: string) => boolean): void {
  for (const entry of readdirSync(folder, { withFileTypes: true, encoding: 'buffer' })) {
    const path = Buffer.concat([folder, Buffer.from('/'), entry.name]);
    if (!entry.isDirectory()) rmSync(path, { force: true });
    else if (!isKept(path.toString())) purge(path, isKept);
  }
}

/**
 * Returns the launch's PYTHONPYCACHEPREFIX, which then holds only what libraries compiled to. A launch needs none if
 * every Python file that the ledger vouches for `isInPrivateFolder`, since such a folder starts with no bytecode.
 */
export function prepareBytecodeFolder(
  context: RunContext,
  isInPrivateFolder: (input: string) => boolean,
): string | undefined {
  const { run } = context;
  const inputs = liveInputs(run).flatMap((input) => modulesOf(context, input));
  const outputs: string[] = [];
  for (const stage of run.stages.values())
    for (const output of stage.outputs) for (const path of modulesOf(context, output)) outputs.push(path);
  if (outputs.length === 0 && inputs.every(isInPrivateFolder)) return undefined;
  const prefix = bytecodeFolder(run);
  const folders = new Set([...inputs, ...outputs].map(dirname));
  // An input may itself be an installed package.
  const amongLibraries = [...folders]
    .flatMap((folder) => [resolve(run.folder, folder), pathIdentity(folder, run.folder)])
    .filter((folder) => LIBRARY_FOLDER.test(folder));
  mkdirSync(prefix, { recursive: true });
  purge(Buffer.from(prefix), (mirror) => {
    const folder = mirror.slice(prefix.length);
    return LIBRARY_FOLDER.test(folder) && !amongLibraries.some((each) => contains(folder, each));
  });
  return prefix;
}
