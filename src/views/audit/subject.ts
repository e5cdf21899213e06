/** The few lines of `verify --subject`. */
import { posix } from 'node:path';
import type { Origin, OriginRun } from '../../audit/ancestry/origin.js';
import type { BaseModel, OriginInput } from '../../audit/ancestry/origin-inputs.js';
import { describeUnchecked, type Verification } from '../../audit/findings.js';
import type { FoundOutput, SubjectVerdict } from '../../audit/subject/check.js';
import { shortDigest } from '../../audit/subject/differences.js';
import { displayPath } from '../../platform/files/names.js';
import { namesText } from '../../projections/history/enforcement.js';
import { gitText } from '../environment.js';
import { counted, formatBytes, formatSeconds, joinLines } from '../format.js';
import { metRulesText, refusalText } from '../verification.js';

const MAX_LINES = 10;
const MAX_NAMES = 6;
const LABEL_WIDTH = 12;

const ISOLATION: Record<Origin['isolation'], string> = {
  namespaces: "every launch was isolated by namespaces, and none could read the ledger's key",
  landlock: "every launch was isolated, by Landlock at least, and none could read the ledger's key",
  none: "not every launch was isolated, so the ledger's key was within reach",
};

function withDigest({ path, digest }: Pick<OriginInput, 'path' | 'digest'>): string {
  return `${displayPath(path)} (${shortDigest(digest)})`;
}

function inputsText(inputs: readonly OriginInput[]): string {
  return namesText([...new Set(inputs.map(withDigest))], MAX_NAMES);
}

function codeText({ id, recipe, source, git }: OriginRun, { code }: Origin): string {
  const files = inputsText(code.filter(({ run }) => run === id));
  const program =
    recipe === null
      ? `plan ${withDigest({ ...source, path: posix.basename(source.path) })}`
      : `tritium's ${recipe} recipe`;
  return [files, program, git && gitText(git)].filter(Boolean).join('; ');
}

function modelText({ name, revision, basis, weights }: BaseModel): string {
  const named = `${displayPath(name)}${revision === null ? '' : ` at ${revision}`}`;
  if (basis === 'reported') return `${named}, as its stage reported: the weights were no input`;
  const [first] = weights;
  const more = weights.length > 1 ? ` and ${counted(weights.length - 1, 'more file')}` : '';
  return `${named} (${shortDigest(first?.digest)}${more})`;
}

function costText({ cost, runs }: Origin): string {
  const limit = runs.length === 1 ? (runs[0]?.budget.limit_seconds ?? null) : null;
  return [
    formatSeconds(cost.seconds),
    limit !== null && ` of a budget of ${formatSeconds(limit)}`,
    runs.length > 1 && ` in ${runs.length} runs`,
    cost.gpu_seconds > 0 && `, and ${formatSeconds(cost.gpu_seconds)} of GPU time`,
  ]
    .filter(Boolean)
    .join('');
}

function looksText({ holdouts, looks, prior_looks, runs }: Origin): string {
  if (holdouts.length + looks === 0) return 'no holdout was declared, so no look was counted';
  const isKept = runs.every(({ enforced }) =>
    enforced.holdouts.every(({ protection }) => protection === 'kept'),
  );
  return [
    `${counted(looks, 'look')} at ${inputsText(holdouts) || 'a holdout'}`,
    prior_looks > 0 && `${counted(prior_looks, 'look')} of any run came before the selection`,
    runs.some(({ holdout }) => holdout.selections > 1) && 'it chose again after looking',
    isKept ? 'kept from all other launches' : 'declared only',
  ]
    .filter(Boolean)
    .join('; ');
}

function selectionText({ chosen, is_chosen, accepted }: NonNullable<Origin['selection']>): string {
  const choice = is_chosen
    ? `it is the candidate that was chosen, ${chosen}`
    : `it is NOT the candidate that was chosen, which is ${chosen}`;
  return accepted ? choice : `${choice}; no candidate met the selection's condition`;
}

function originFacts(origin: Origin): [string, string][] {
  const { runs, selection, output } = origin;
  const ofRun = (run: OriginRun): string => (runs.length > 1 ? `${run.name}: ` : '');
  const each = <Item>(
    label: string,
    items: readonly Item[],
    text: (item: Item) => string,
  ): [string, string][] => items.map((item, index) => [index === 0 ? label : '', text(item)]);
  return [
    [
      'sealed',
      `by stage ${output.stage} at ${new Date(output.at).toISOString()}; the run is ${String(runs[0]?.state)}`,
    ],
    ...each('selection', selection ? [selection] : [], selectionText),
    ...each(
      'came from',
      runs.slice(1),
      ({ name, id, stages }) => `run ${name} (${id}): ${namesText(stages.toReversed())}`,
    ),
    ...each('code', runs, (run) => ofRun(run) + codeText(run, origin)),
    ['data', inputsText(origin.data) || 'no input besides those named here'],
    ['base model', origin.base_models.map(modelText).join('; ') || 'none is recorded'],
    ['cost', costText(origin)],
    ['test data', looksText(origin)],
    ['enforced', ISOLATION[origin.isolation]],
    [
      'amendments',
      runs.flatMap((run) => run.amendments.map((reason) => `${ofRun(run)}"${reason}"`)).join(', ') || 'none',
    ],
  ];
}

function outputText({ path, sealed, output, files, bytes }: FoundOutput): string {
  const what = sealed === output ? `the output ${output}` : `${sealed}, a part of the output ${output},`;
  return displayPath(`${path} (${counted(files, 'file')}, ${formatBytes(bytes)}) is ${what}`);
}

function subjectFacts({ outputs, beside, absent }: SubjectVerdict): [string, string][] {
  // A download leaves one record for each file.
  const added = new Set(
    beside.map(({ path }) => displayPath(path.replace(/(\.cache\/huggingface\/).*/s, '$1'))),
  );
  const facts: [string, string][] = [
    [
      'also sealed',
      namesText(
        outputs.slice(1).map(({ path }) => displayPath(path)),
        MAX_LINES,
      ),
    ],
    ['not there', namesText(absent.map(displayPath), MAX_NAMES)],
    ['beside it', added.size > 0 ? `${namesText([...added], MAX_LINES)}: allowed, but not checked` : ''],
  ];
  return facts.filter(([, text]) => text !== '');
}

function signerText({ ledger, key_pinned, witnessed, signed, extends: extended }: Verification): string {
  return [
    `ledger ${String(ledger)}, ${key_pinned ? 'under the key that you gave' : 'under a key that you did not check'}`,
    witnessed > 0 && `${witnessed} of ${signed} events witnessed`,
    extended !== null && `it extends your head of ${counted(extended, 'event')}`,
  ]
    .filter(Boolean)
    .join('; ');
}

export function subjectView(found: Verification, subject: SubjectVerdict): string {
  const { problems } = found;
  const [{ origin }, [first]] = [subject, subject.outputs];
  const problemLines = [
    ...problems.slice(0, MAX_LINES).map(({ kind, message }) => `  ${kind}: ${message}`),
    problems.length > MAX_LINES && `  and ${problems.length - MAX_LINES} more, which --json lists`,
  ];
  const isUnproven = problems.every(({ kind }) => kind === 'unproven');
  const failure = isUnproven ? 'Not established' : (refusalText(found) ?? 'Not verified');
  if (!origin || !first) {
    const isOfItsFiles = !isUnproven && problems.some(({ path }) => path !== subject.path);
    const cause = isUnproven ? 'cannot be checked in full' : 'differs from what was sealed';
    return joinLines([
      `${failure}: ${displayPath(subject.path)} ${cause}.`,
      ...problemLines,
      subject.note ??
        (isOfItsFiles &&
          "Check that this is the model's own bundle. If it is, get the model again from its sender."),
    ]);
  }
  const identity = `${outputText(first)} of run ${origin.output.run_name} (${origin.output.run}).`;
  const met = metRulesText(found);
  const facts = [
    ...originFacts(origin),
    ...subjectFacts(subject),
    ['signed by', signerText(found)],
    ...(met ? [['your rules', met]] : []),
  ];
  // The run's other files are beside the question.
  const ofOtherFiles = new Set(found.runs.flatMap(describeUnchecked));
  return joinLines([
    ...(found.ok
      ? found.key_pinned
        ? [`Verified: ${identity}`]
        : ['It matches the bundle, but with no --key anyone may have made both.', identity]
      : [`${failure}: ${counted(problems.length, 'problem')}.`, ...problemLines, identity]),
    ...facts.map(([label = '', text = '']) => `  ${label.padEnd(LABEL_WIDTH)}${text}`),
    'Not established:',
    ...found.not_established.filter((line) => !ofOtherFiles.has(line)).map((line) => `  ${line}`),
  ]);
}
