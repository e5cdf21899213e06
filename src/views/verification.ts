import type { RunVerdict, Verification } from '../audit/findings.js';
import { displayPath } from '../platform/files/names.js';
import { namesText, type HoldoutProtection } from '../projections/history/enforcement.js';
import type { Enforcement } from '../projections/run/state.js';
import { changeText, environmentText } from './environment.js';
import { counted, formatBytes, formatSeconds, joinLines } from './format.js';
import { indentedKeptWork, reuseText, whereaboutsText, witnessLine } from './phrases.js';

function launchesText(groups: readonly Enforcement[]): string {
  const count = groups.reduce((sum, { launches }) => sum + launches, 0);
  return `${count} launch${count === 1 ? '' : 'es'}`;
}

/** Sorts launches by `describe`, and names their stages unless all are alike. */
function describeLaunches(all: readonly Enforcement[], describe: (group: Enforcement) => string): string[] {
  const kinds = [...new Set(all.map(describe))];
  return kinds.map((kind) => {
    const groups = all.filter((group) => describe(group) === kind);
    const names = namesText([...new Set(groups.flatMap((group) => group.names))]);
    return `${launchesText(groups)}${kinds.length > 1 ? ` (${names})` : ''} ${kind}`;
  });
}

function isolationText({ method, reason }: Enforcement): string {
  if (method === 'namespaces') return 'isolated by namespaces';
  const why = reason === undefined ? '' : ` (${reason})`;
  return `${method === 'landlock' ? 'isolated by Landlock alone' : 'not isolated'}${why}`;
}

function holdoutLine({ path, protection, reason }: HoldoutProtection): string {
  return protection === 'kept'
    ? `  kept from the holdout ${path}: every launch that was not given it was isolated`
    : `  the holdout ${path} is declared only: ${String(reason)}`;
}

function enforcementLines({ enforced: { launches, key, holdouts }, sources }: RunVerdict): string[] {
  const keyText = key === 'hidden' ? "none could read the ledger's key" : "the ledger's key was within reach";
  const sourceFacts = [
    ...describeLaunches(
      launches,
      ({ reads }) => `read ${reads === 'copies' ? 'stored copies' : 'the working tree'}`,
    ),
    !!sources?.copies && `${sources.copies} stored ${sources.copies === 1 ? 'copy' : 'copies'} checked`,
    !!sources?.pruned && `${sources.pruned} pruned`,
  ].filter(Boolean);
  const movedOn = sources?.moved_on.map(displayPath) ?? [];
  return [
    ...(launches.length > 0
      ? [`  ${[...describeLaunches(launches, isolationText), keyText].join('; ')}`]
      : []),
    ...holdouts.map(holdoutLine),
    ...(sourceFacts.length > 0 ? [`  ${sourceFacts.join('; ')}`] : []),
    ...(movedOn.length > 0 ? [`  the working tree has moved on: ${namesText(movedOn)}`] : []),
  ];
}

function runLines(run: RunVerdict): string[] {
  const { id, name, state, closed, budget, pruned, holdout, environment } = run;
  const limit = budget.limit_seconds === null ? '' : ` of ${formatSeconds(budget.limit_seconds)}`;
  const choseAgain = holdout.selections > 1 ? ', and it chose again after looking' : '';
  const facts = [
    closed ? `${state === 'completed' ? 'completed, then ' : ''}${closed.as}` : state,
    counted(run.attempts, 'attempt'),
    `${formatSeconds(budget.spent_seconds)}${limit} spent`,
    holdout.looks > 0 && `${counted(holdout.looks, 'look')} at a holdout${choseAgain}`,
    run.attestations > 0 && counted(run.attestations, 'attestation'),
    run.signatures.length > 0 && counted(run.signatures.length, 'model signature'),
    pruned.checkpoints > 0 && `${counted(pruned.checkpoints, 'checkpoint')} pruned`,
    pruned.inputs.length > 0 && `${counted(pruned.inputs.length, 'input')} pruned`,
    run.evidence === 'checked' && `read ${counted(run.files, 'file')} (${formatBytes(run.bytes)})`,
  ].filter(Boolean);
  return [
    `Run ${name} (${id}): ${facts.join(', ')}.`,
    ...enforcementLines(run),
    ...(environment ? [`  environment: ${environmentText(environment)}`] : []),
    ...(environment?.changes ?? []).map((change) => `  ${changeText(change)}`),
    ...run.displaced.map((output) => `  its output ${output.path} ${whereaboutsText(output)}`),
    ...run.amendments.map((reason) => `  amended: ${reason}`),
    ...run.reused.map(({ stage, made_by }) => `  stage ${stage} was ${reuseText(made_by)}`),
    ...(run.passed_over.length > 0 ? [`  it did without ${run.passed_over.join(', ')}`] : []),
    ...run.kept.flatMap(indentedKeptWork),
    ...run.seen_altered.map(
      (path) => `  the daemon saw its sealed output ${path} altered, and never put back`,
    ),
  ];
}

/** Names the gate's rules that were met. The others are among the problems. */
export function metRulesText({ gate = [] }: Verification): string | false {
  const met = gate.filter(({ verdict }) => verdict === 'met').map(({ rule }) => rule);
  return met.length > 0 && `met: ${met.join(', ')}`;
}

/** The words for a history that is genuine, but that a gate's rule refuses, or whose selection passed the subject over. */
export function refusalText({ problems }: Verification): string | undefined {
  const refusal = problems.find(({ kind }) => kind === 'refused');
  return (
    refusal && `Intact, but ${refusal.subject === 'gate' ? 'refused by your rules' : 'not what was chosen'}`
  );
}

function headline(found: Verification): string {
  const { ok, problems } = found;
  if (ok) return 'Verified.';
  const onlyUnproven = problems.every(({ kind }) => kind === 'unproven');
  return onlyUnproven
    ? 'Not established.'
    : `${refusalText(found) ?? 'Not verified'}: ${counted(problems.length, 'problem')}.`;
}

export function verificationView(found: Verification): string {
  const { ledger, hash_linked, signed, witnessed, bundle } = found;
  const caveats = found.not_established.map((line) => `  ${line}`);
  const met = metRulesText(found);
  return joinLines([
    headline(found),
    ...found.problems.map(({ kind, message }) => `  ${kind}: ${message}`),
    met && `Rules ${met}.`,
    `${ledger === null ? 'The ledger' : `Ledger ${ledger}`}: ${counted(hash_linked, 'event')} hash-linked, ${signed} signed, ${witnessed} witnessed.`,
    !!bundle && bundle.events < signed && `  The bundle holds ${bundle.events} of them in full.`,
    found.key_pinned && '  It is signed by the key that you gave, or by one that this key endorsed.',
    found.extends !== null && `  It extends the head of ${counted(found.extends, 'event')} that you kept.`,
    ...found.witnesses.map((witness) => `  ${witnessLine(witness)}`),
    ...found.runs.flatMap(runLines),
    ...(caveats.length > 0 ? ['Not established:', ...caveats] : []),
  ]);
}
