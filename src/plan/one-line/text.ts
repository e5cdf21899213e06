/** Writes the plan that a command line stands for, and changes the terms of one that is stored. */
import { createHash } from 'node:crypto';
import { basename, extname, join } from 'node:path';
import { isDeepStrictEqual as same } from 'node:util';
import { Document, parse, parseDocument, visit } from 'yaml';
import type { Submission } from '../../events/frozen-plan.js';
import { planSubmission } from '../load.js';
import type { Project } from './project.js';

/** The plan's key in a run's folder, and its file in a checkout. The project itself has no such file. */
export const ONE_LINE_PLAN = 'one-line.yaml';
export const ONE_LINE_STAGE = 'main';
const FORMAT = { lineWidth: 0, flowCollectionPadding: false };

/** What makes one run differ from another. Paths are tidy. */
export interface Line {
  readonly command: readonly string[];
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly keep: readonly string[];
  readonly gpus?: number;
}

/** What may change from one attempt of a run to the next, as typed. */
export interface Terms {
  readonly budget?: string;
  readonly stall?: string;
  readonly memory?: string;
  readonly retries?: number;
  readonly secret?: readonly string[];
}

function literal(text: string): string {
  return text.replaceAll('{{', '{{{{');
}

function listOrNothing(texts: readonly string[]): string[] | undefined {
  return texts.length > 0 ? texts.map(literal) : undefined;
}

/** One word with a space in it is a shell command. A leading `NAME=value` sets a variable, as in a shell. */
function stageOf({ command, outputs, keep, gpus }: Line): Record<string, unknown> {
  const [first = ''] = command;
  const words = /^[A-Za-z_]\w*=/.test(first) ? ['env', ...command] : command;
  const run = isShellText(command) ? literal(first) : words.map(literal);
  return { run, outputs: listOrNothing(outputs), keep: listOrNothing(keep), gpus };
}

export function isShellText(command: readonly string[]): boolean {
  return command.length === 1 && /\s/.test(command[0] ?? '');
}

/** Names a run after its script, with a digest of the line, so that the same line finds it again. */
export function nameOf(line: Line): string {
  const words = line.command.flatMap((word) => (isShellText(line.command) ? word.split(/\s+/) : word));
  const script = words.find((word) => /^[^=]+\.(py|sh)$/.test(word));
  const module = words.includes('-m') ? words[words.indexOf('-m') + 1]?.split('.').at(-1) : undefined;
  const program = script ?? module ?? words.find((word) => !word.includes('=')) ?? '';
  const stem = basename(program, extname(program)).replace(/\W+/g, '-').replace(/^-/, '').slice(0, 14);
  const identity = JSON.stringify([line.command, line.inputs, line.outputs, line.keep, line.gpus]);
  return `${stem || 'run'}-${createHash('sha256').update(identity).digest('hex').slice(0, 6)}`;
}

export function planText(name: string, line: Line, { inputs, ignore, results }: Project): string {
  const document = new Document({
    name,
    one_line: { results },
    inputs: inputs.map(literal),
    ignore: ignore.length > 0 ? ignore : undefined,
    stages: { [ONE_LINE_STAGE]: stageOf(line) },
  });
  document.commentBefore = ' The plan of a one-line run. It works in runs/NAME/ beside this file.';
  visit(document, { Seq: (_key, list) => void (list.flow = true) });
  return document.toString(FORMAT);
}

/** Returns the text with each of the terms that is given. */
export function withTerms(text: string, { budget, stall, memory, retries, secret }: Terms): string {
  const document = parseDocument(text);
  const ofStage = Object.entries({ stall, memory, retries });
  if (budget !== undefined) document.set('budget', budget);
  if (secret) document.set('secrets', document.createNode(secret, { flow: true }));
  for (const [key, value] of ofStage)
    if (value !== undefined) document.setIn(['stages', ONE_LINE_STAGE, key], value);
  return document.toString(FORMAT);
}

/** Whether a stored plan was made from this line. */
export function isPlanOf(text: string, line: Line): boolean {
  const plan = parse(text) as {
    inputs?: string[];
    stages?: Record<string, Record<string, unknown> | undefined>;
  };
  const stored = plan.stages?.[ONE_LINE_STAGE];
  return (
    Object.entries(stageOf(line)).every(([key, value]) => same(stored?.[key], value)) &&
    line.inputs.every((path) => plan.inputs?.includes(literal(path)))
  );
}

/** `hasBegun` leaves a missing input for the daemon to report. */
export function oneLineSubmission(project: string, name: string, text: string, hasBegun = false): Submission {
  return planSubmission(join(project, ONE_LINE_PLAN), { text, as: name, inputsMayBeMissing: hasBegun });
}
