/** Checks and gathers the inputs of `experiment prepare`, without writing anything. */
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { readKey } from '../../../audit/trust.js';
import { TritiumError } from '../../../errors.js';
import { parseDuration } from '../../../formats/durations.js';
import { readWeights, refuseAdapter } from '../../../models/weights.js';
import { conform } from '../../../formats/schema.js';
import { parseJson } from '../../../formats/strict-json.js';
import { contains, entryExists, pathIdentity } from '../../../platform/files/paths.js';
import { readNote, readSettings, readUserText } from '../../../platform/files/text.js';
import { packagePath } from '../../../platform/installation.js';
import { isFolder } from '../../../platform/run-folder.js';
import { NoteError } from '../../../proofs/signed-note.js';
import { CARRY } from '../../../proofs/statements.js';
import { folderSha256 } from '../files.js';
import { detectMathFormat, parseProblems, type MathFormat, type Problem } from '../math-data.js';
import { requirePython } from '../python/environments.js';
import { runPython, type Message } from '../python/process.js';
import type { Pinned, TrainingConfig } from '../rules/documents.js';

export interface Settings {
  readonly baseline: string;
  readonly tokenizer?: string;
  readonly mathDev: string;
  readonly mgsm: string;
  readonly output: string;
  readonly python?: string;
  readonly budget: string;
  readonly budgetCarry?: string;
  readonly carryKey?: string;
  readonly steps?: number;
  readonly checkpoints?: readonly number[];
  readonly checkpointInterval: number;
  readonly learningRate: number;
  readonly beta: number;
  readonly loraRank: number;
  readonly generations: number;
  readonly tasksPerStep: number;
  readonly seed: number;
  readonly trainTasks: number;
  readonly devTasks: number;
  readonly testTasks: number;
  readonly mathDevProblems?: number;
  readonly mathTestProblems?: number;
  readonly devSeeds: readonly number[];
  readonly testSeeds: readonly number[];
  readonly temperature: number;
  readonly maxTokens: number;
  readonly mathMaxTokens: number;
  readonly evalBatchSize: number;
  readonly thinking: boolean;
  readonly device: TrainingConfig['device'];
  readonly dtype: TrainingConfig['dtype'];
  readonly mathMargin: number;
}

const DEFAULT_STEPS = 256;

/** Returns the steps whose checkpoints are candidates: by default after a quarter, a half and all of training. */
export function checkpointSteps({ steps, checkpoints }: Pick<Settings, 'steps' | 'checkpoints'>): number[] {
  if (!checkpoints) return [...new Set([4, 2, 1].map((part) => Math.ceil((steps ?? DEFAULT_STEPS) / part)))];
  const sorted = checkpoints.toSorted((left, right) => left - right);
  if (steps === undefined || sorted.at(-1) === steps) return sorted;
  throw new TritiumError(
    'input',
    `the last of --checkpoints is ${String(sorted.at(-1))}, but --steps is ${steps}; make them equal, or leave one out`,
  );
}

const tokenIds = z.union([z.int(), z.array(z.int())], { error: 'must be a token id or a list of them' });
const withStops = z.object({ eos_token_id: tokenIds.nullish() });
const modelConfig = withStops.extend({ vocab_size: z.int({ error: 'must be a whole number' }) });

function readConfig<Value>(path: string, schema: z.ZodType<Value>): Value {
  return conform(schema, parseJson(readSettings(path, 'model config'), path), path);
}

function modelFolder(given: string, flag: string): string {
  if (isFolder(given)) return pathIdentity(given);
  throw new TritiumError(
    'input',
    `${flag} ${given} is not a folder; fetch a hub model first, with \`hf download NAME --local-dir DIR\``,
  );
}

/** Checks a baseline before hours are spent on it. Only headers are read. */
function inspectBaseline(folder: string): { vocabulary: number; stop_ids: number[] } {
  const config = readConfig(join(folder, 'config.json'), modelConfig);
  refuseAdapter(folder);
  const other = [...readWeights(folder).tensors.values()].find(
    ({ dtype, shape }) => shape.length === 2 && dtype !== 'BF16',
  );
  if (other) {
    throw new TritiumError(
      'input',
      `${other.name} in ${other.path} is ${other.dtype}, and an experiment trains and merges in BF16; load the baseline with dtype=torch.bfloat16 and save it again`,
    );
  }
  const generation = join(folder, 'generation_config.json');
  const stops = [config, ...(entryExists(generation) ? [readConfig(generation, withStops)] : [])];
  return { vocabulary: config.vocab_size, stop_ids: stops.flatMap(({ eos_token_id }) => eos_token_id ?? []) };
}

/** A user's file of math problems. Its bytes are frozen unchanged, because looks are counted by content. */
interface MathSet {
  readonly bytes: Buffer;
  readonly format: MathFormat;
  /** The problems that are used, which are the first in the file. */
  readonly problems: readonly Problem[];
}

function normalisedQuestion({ question }: Problem): string {
  return question.toLowerCase().replace(/\s+/g, ' ');
}

/** A duplicate would count as another item, and make the confidence interval too narrow. */
function rejectDuplicates(problems: readonly Problem[], path: string): void {
  const seen = new Set<string>();
  const repeat = problems.find((problem) => seen.size === seen.add(normalisedQuestion(problem)).size);
  if (repeat)
    throw new TritiumError(
      'input',
      `${path} holds ${JSON.stringify(repeat.question.slice(0, 60))} twice; keep one`,
    );
}

function readMathSet(path: string, wanted: number | undefined, flag: string): MathSet {
  const text = readUserText(path, 'math problems');
  // A pipe would be empty when its bytes are read again to be frozen.
  if (!statSync(path).isFile())
    throw new TritiumError('input', `${path} is not a regular file; save the problems in one`);
  const problems = parseProblems(text, path);
  const total = problems.find(({ question }) => /^(grand |sub)?(total|sum|summe|gesamt)\W*$/i.test(question));
  if (total) throw new TritiumError('input', `${path}: the row "${total.question}" is a total; delete it`);
  if (wanted !== undefined && wanted > problems.length)
    throw new TritiumError(
      'input',
      `${path} holds ${problems.length} problems, but ${flag} is ${wanted}; lower it`,
    );
  rejectDuplicates(problems.slice(0, wanted), path);
  return { bytes: readFileSync(path), format: detectMathFormat(text), problems: problems.slice(0, wanted) };
}

function readMathSets(settings: Settings): { dev: MathSet; test: MathSet } {
  const dev = readMathSet(settings.mathDev, settings.mathDevProblems, '--math-dev-problems');
  const test = readMathSet(settings.mgsm, settings.mathTestProblems, '--math-test-problems');
  const seen = new Set(dev.problems.map(normalisedQuestion));
  const shared = test.problems.find((problem) => seen.has(normalisedQuestion(problem)));
  if (!shared) return { dev, test };
  throw new TritiumError(
    'input',
    `${settings.mathDev} and ${settings.mgsm} both hold ${JSON.stringify(shared.question.slice(0, 60))}; TEST must not overlap DEV, so remove it from one`,
  );
}

export const QUALIFICATION = { steps: 4, stop_step: 2, seed: 43 };

/** The TEST file holds this many tasks however few are used, so that its looks, counted by content, still add up. */
const TEST_POOL = 2000;
/** The names that an experiment writes at the top of its folder. */
const RESERVED_NAMES =
  /^(experiment-(plan|status)\.|(train\.jsonl|training(\.json)?|evaluation-plan|resume-qualification|sources|adapters|merged|selection|summary|budget-carry\.txt|\.tritium)$)/;

type Generated = Extract<Message, { type: 'prepared' }>;

export interface Inputs extends Generated {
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
  const taken = isFolder(folder) ? readdirSync(folder).find((name) => RESERVED_NAMES.test(name)) : '';
  if (taken === undefined) return;
  throw new TritiumError(
    'input',
    `${join(folder, taken)} exists; an experiment needs a fresh folder, so choose another --output`,
  );
}

function readCarry({ budgetCarry, carryKey }: Settings): Inputs['carry'] {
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

export async function gatherInputs(settings: Settings, folder: string): Promise<Inputs> {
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
