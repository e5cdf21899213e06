/** Checks and gathers all that an experiment is made from. Nothing is written yet. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { readKey } from '../../../audit/trust.js';
import { TritiumError } from '../../../errors.js';
import { parseDuration } from '../../../plan/budget-schema.js';
import { contains, entryExists } from '../../../platform/files/paths.js';
import { readNote } from '../../../platform/files/text.js';
import { packagePath } from '../../../platform/installation.js';
import { isFolder } from '../../../platform/run-folder.js';
import { NoteError } from '../../../proofs/signed-note.js';
import { CARRY } from '../../../proofs/statements.js';
import { requirePython } from '../environments.js';
import { folderSha256 } from '../merge-audit/folder-digest.js';
import { runPython, type Message } from '../python.js';
import type { Pinned } from '../rules/documents.js';
import { inspectBaseline, modelFolder } from './baseline.js';
import { readMathSets, type MathSet } from './math-sets.js';
import { checkpointSteps, type Settings } from './settings.js';

export const QUALIFICATION = { steps: 4, stop_step: 2, seed: 43 };

/** The file holds them all, and the first are used: looks are counted by content, and must not depend on how many. */
const TEST_POOL = 2000;
/** What an experiment writes at the top of its folder. */
const OWN_NAMES =
  /^(experiment-(plan|status)\.|(train\.jsonl|training(\.json)?|evaluation-plan|resume-qualification|sources|adapters|merged|selection|summary|budget-carry\.txt|\.tritium)$)/;

type Generated = Extract<Message, { type: 'prepared' }>;

export interface Ingredients extends Generated {
  readonly baseline: Pinned;
  readonly tokenizer: Pinned;
  readonly math: Record<'dev' | 'test', MathSet>;
  readonly steps: number[];
  readonly budgetMs: number;
  readonly carry:
    { readonly note: string; readonly key: string | null; readonly limitMs: number | null } | undefined;
}

function checkOutput(folder: string, models: readonly string[]): void {
  const model = models.find((each) => contains(each, folder));
  if (model !== undefined)
    throw new TritiumError('input', `--output lies in ${model}, which is frozen; choose a folder outside it`);
  if (!entryExists(folder)) return;
  const taken = isFolder(folder) ? readdirSync(folder).find((name) => OWN_NAMES.test(name)) : '';
  if (taken === undefined) return;
  throw new TritiumError(
    'input',
    `${join(folder, taken)} exists; an experiment needs a fresh folder, so choose another --output`,
  );
}

function readCarry({ budgetCarry, carryKey }: Settings): Ingredients['carry'] {
  if (budgetCarry === undefined && carryKey !== undefined)
    throw new TritiumError('input', '--carry-key checks a carry; name that with --budget-carry');
  if (budgetCarry === undefined) return undefined;
  const key = carryKey === undefined ? null : readKey(carryKey, '--carry-key');
  const note = readNote(budgetCarry, 'budget carry');
  try {
    const { public_key, budget } = CARRY.open(note);
    if ((key ?? public_key) !== public_key) throw new NoteError(`it was signed by ${public_key}`);
    return { note, key, limitMs: budget.limit_ms };
  } catch (error) {
    if (!(error instanceof NoteError)) throw error;
    throw new TritiumError(
      'altered',
      `the budget carry ${budgetCarry} was refused: ${error.message}; get it again with \`tritium carry RUN\``,
    );
  }
}

async function generate(settings: Settings, job: object): Promise<Generated> {
  const { seed, tasksPerStep } = settings;
  const python = { executable: await requirePython(settings.python), sources: packagePath('python') };
  const tasks = {
    train: { split: 'train', count: settings.trainTasks, seed },
    qualification: { split: 'train', count: QUALIFICATION.steps * tasksPerStep, seed: QUALIFICATION.seed },
    dev: { split: 'dev', count: settings.devTasks, seed },
    test: { split: 'test', count: Math.max(TEST_POOL, settings.testTasks), seed },
  };
  const chat_template_kwargs = { enable_thinking: settings.thinking };
  for await (const message of runPython(python, 'prepare', { ...job, tasks, chat_template_kwargs }))
    if (message.type === 'prepared') return message;
  throw new TritiumError('stage', `${python.executable} made no tasks; see \`tritium doctor\``);
}

export async function gather(settings: Settings, folder: string): Promise<Ingredients> {
  const budgetMs = parseDuration(settings.budget);
  if (!budgetMs)
    throw new TritiumError('input', `--budget ${settings.budget} is not a duration; write it like 45m or 8h`);
  const baseline = modelFolder(settings.baseline, '--baseline');
  const tokenizer = modelFolder(settings.tokenizer ?? baseline, '--tokenizer');
  checkOutput(folder, [baseline, tokenizer]);
  const checked = {
    budgetMs,
    steps: checkpointSteps(settings),
    math: readMathSets(settings),
    carry: readCarry(settings),
  };
  const generated = await generate(settings, { tokenizer, ...inspectBaseline(baseline) });
  const model = { path: baseline, sha256: await folderSha256(baseline) };
  return {
    ...checked,
    ...generated,
    baseline: model,
    tokenizer: tokenizer === baseline ? model : { path: tokenizer, sha256: await folderSha256(tokenizer) },
  };
}
