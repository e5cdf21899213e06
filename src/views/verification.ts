import type { RunVerdict, Verification } from '../audit/findings.js';
import { counted, formatBytes, formatSeconds, joinLines } from './format.js';
import { keptWorkLines, witnessLine } from './selection.js';

function runLines({
  id,
  name,
  state,
  budget,
  attempts,
  amendments,
  attestations,
  ...read
}: RunVerdict): string[] {
  const limit = budget.limit_seconds === null ? '' : ` of ${formatSeconds(budget.limit_seconds)}`;
  const { looks, selections } = read.holdout;
  const facts = [
    read.closed ? `${state === 'completed' ? 'completed, then ' : ''}${read.closed.as}` : state,
    counted(attempts, 'attempt'),
    `${formatSeconds(budget.spent_seconds)}${limit} spent`,
    ...(looks > 0
      ? [
          `${counted(looks, 'look')} at a holdout${selections > 1 ? ', and it chose again after looking' : ''}`,
        ]
      : []),
    ...(attestations > 0 ? [counted(attestations, 'attestation')] : []),
    ...(read.pruned.checkpoints > 0 ? [`${counted(read.pruned.checkpoints, 'checkpoint')} pruned`] : []),
    ...(read.pruned.inputs.length > 0 ? [`${counted(read.pruned.inputs.length, 'input')} pruned`] : []),
    ...(read.evidence === 'checked'
      ? [`read ${counted(read.files, 'file')} (${formatBytes(read.bytes)})`]
      : []),
  ];
  return [
    `Run ${name} (${id}): ${facts.join(', ')}.`,
    ...amendments.map((reason) => `  amended: ${reason}`),
    ...read.kept.flatMap((kept) =>
      keptWorkLines(kept).map((line, index) => `${index > 0 ? '    ' : '  '}${line}`),
    ),
    ...read.seen_altered.map(
      (path) => `  the daemon saw its sealed output ${path} altered, and never put back`,
    ),
  ];
}

function headline({ ok, problems }: Verification): string {
  if (ok) return 'Verified.';
  const onlyUnproven = problems.every(({ kind }) => kind === 'unproven');
  return onlyUnproven ? 'Not established.' : `Not verified: ${counted(problems.length, 'problem')}.`;
}

export function verificationView(found: Verification): string {
  const { ledger, hash_linked, signed, witnessed, bundle } = found;
  const caveats = found.not_established.map((line) => `  ${line}`);
  return joinLines([
    headline(found),
    ...found.problems.map(({ kind, message }) => `  ${kind}: ${message}`),
    `${ledger === null ? 'The ledger' : `Ledger ${ledger}`}: ${counted(hash_linked, 'event')} hash-linked, ${signed} signed, ${witnessed} witnessed.`,
    ...(bundle && bundle.events < signed ? [`  The bundle holds ${bundle.events} of them in full.`] : []),
    ...(found.key_pinned
      ? ['  It is signed by the key that you gave, or by one that this key endorsed.']
      : []),
    ...(found.extends === null
      ? []
      : [`  It extends the head of ${counted(found.extends, 'event')} that you kept.`]),
    ...found.witnesses.map((witness) => `  ${witnessLine(witness)}`),
    ...found.runs.flatMap(runLines),
    ...(caveats.length > 0 ? ['Not established:', ...caveats] : []),
  ]);
}
