/** Finds the run that a command line stands for, or a name for a new one. */
import { basename, dirname } from 'node:path';
import type { LedgerReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import { shellWord } from '../../formats/shell.js';
import { readAnchor } from '../../ledger/anchors.js';
import { isPlanOf, nameOf, ONE_LINE_PLAN, ONE_LINE_STAGE, type Line } from '../../plan/one-line/text.js';
import { ownFolderPath } from '../../plan/own-folder.js';
import { namesIn } from '../../platform/files/paths.js';
import { folderAnchorPath, isFolder } from '../../platform/run-folder.js';
import { namesText } from '../../projections/history/enforcement.js';
import type { RunStatus } from '../../projections/status.js';
import { isCodeOrConfigFile } from '../../store/manifest.js';
import { runReference } from '../shared/command-context.js';

/** Only at the project's top, since logs further down may be data. */
const LOG = /^([^/]*\.(log|out|err)|([^/]*[_.-])?log\.txt)$/;
const NOTE = /\.(md|rst|ipynb)$/;

export interface Choice {
  readonly name: string;
  /** The run to resume, if there is one. */
  readonly run?: RunStatus;
  /** Whether it resumes on its stored sources although the project has changed. */
  readonly frozen?: boolean;
  /** Why that is so, or why this is a new run although the line has one. */
  readonly notice?: string;
}

export interface Wishes {
  readonly name?: string;
  readonly fresh?: boolean;
  readonly frozen?: boolean;
}

/** The runs of one line are NAME, NAME-2, NAME-3 and so on. Returns the numbers whose folders exist, highest first. */
function numbersTaken(project: string, base: string): number[] {
  const runs = dirname(ownFolderPath(project, base));
  const numberOf = (name: string): number | [] => {
    if (name === base) return 1;
    const suffix = name.startsWith(`${base}-`) ? name.slice(base.length + 1) : '';
    return /^([2-9]|[1-9]\d{1,5})$/.test(suffix) ? Number(suffix) : [];
  };
  return (isFolder(runs) ? namesIn(runs) : []).flatMap(numberOf).sort((left, right) => right - left);
}

/** The folder's anchor names its run, even after the project has moved. */
function runIn(reader: LedgerReader, folder: string): RunStatus | undefined {
  const id =
    isFolder(folder) && readAnchor(folderAnchorPath({ folder, key: ONE_LINE_PLAN }))?.anchor.runs[0]?.run;
  return id && reader.hasRun(id) ? reader.statusOf(id) : undefined;
}

/**
 * Whether the line still stands for this run although a file has changed. A log never counts, since `tee` or another
 * run writes it. A note or a new plot is no reason to give up a half-done run, but a failed one may have lacked that file.
 */
function isHarmless(run: RunStatus, line: Line, stored: ReadonlySet<string>, path: string): boolean {
  const isNamed = [...line.command, ...line.inputs].some((word) => word.includes(path));
  if (LOG.test(path) && !isNamed) return true;
  if (run.state === 'completed' || run.state === 'failed') return false;
  return (NOTE.test(path) && !isNamed) || !(isCodeOrConfigFile(path) || stored.has(path));
}

function editNotice(reader: LedgerReader, run: RunStatus, changed: readonly string[]): string {
  const [cause, reference] = [
    `${namesText(changed)} changed since run ${run.name}, so this is a new run`,
    runReference(reader, run),
  ];
  if (run.state === 'completed') return cause;
  if (run.state === 'running' || run.state === 'queued')
    return `${cause}; that one goes on with its own copy`;
  return [
    `${cause}; that one is ${run.state}, and keeps its files`,
    `  to resume it as it was: tritium run ${reference} --frozen`,
    `  or with your edit: tritium amend ${reference} --keep ${ONE_LINE_STAGE} --reason TEXT && tritium run ${reference}`,
  ].join('\n');
}

/** `outdated` gives the cause for each run that the daemon has refused to resume. */
export async function chooseRun(
  reader: LedgerReader,
  project: string,
  line: Line,
  wishes: Wishes,
  outdated: ReadonlyMap<string, string>,
): Promise<Choice> {
  const base = wishes.name ?? nameOf(line);
  if (wishes.fresh && wishes.name !== undefined) return { name: base };
  const numbered = (number: number): string => (number === 1 ? base : `${base}-${number}`);
  const numbers = numbersTaken(project, base);
  const next = numbered(numbers.includes(1) ? (numbers[0] ?? 0) + 1 : 1);
  if (wishes.fresh) return { name: next };

  let notice: string | undefined;
  for (const number of numbers) {
    const folder = ownFolderPath(project, numbered(number));
    const [name, run] = [basename(folder), runIn(reader, folder)];
    // The folder may hold another ledger's run, or none yet. The daemon says which, and so no budget starts anew unasked.
    if (!run && !wishes.frozen && (number === 1 || wishes.name === undefined) && notice === undefined)
      return { name };
    if (!run) continue;
    if (!isPlanOf(reader.submissionOf(run.id).source_text, line)) {
      if (number > 1) continue;
      throw new TritiumError(
        'input',
        `the name ${base} is taken by a run of another command or other paths; choose another --name, resume that run with \`tritium run ${shellWord(base)}\`, or replace it with --fresh`,
      );
    }
    if (run.closed) {
      notice ??= `run ${run.name} is closed (${run.closed.reason}), so this is a new run`;
      continue;
    }
    const cause = outdated.get(run.id);
    if (cause !== undefined) {
      notice ??= `${cause} since run ${run.name}, so this is a new run`;
      continue;
    }
    const changed = wishes.frozen ? [] : await reader.movedOnPathsOf(run, folder);
    if (changed.length === 0) return { name, run };
    const stored = reader.storedPathsOf(run.id);
    const edited = changed.filter((path) => !isHarmless(run, line, stored, path));
    if (edited.length === 0)
      return {
        name,
        run,
        frozen: true,
        notice: `it goes on without the change to ${namesText(changed)}; --fresh starts a run with that`,
      };
    notice ??= editNotice(reader, run, edited);
  }
  if (wishes.frozen)
    throw new TritiumError(
      'input',
      'this command has no run here to resume; leave out --frozen to start one',
    );
  return { name: next, notice };
}
