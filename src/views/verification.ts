import type { RunVerdict, Verification } from '../audit/findings.js';
import { counted, formatBytes, formatSeconds, joinLines } from './format.js';
import { indentedKeptWork, witnessLine } from './phrases.js';

function runLines(run: RunVerdict): string[] {
  const { id, name, state, closed, budget, pruned, holdout } = run;
  const limit = budget.limit_seconds === null ? '' : ` of ${formatSeconds(budget.limit_seconds)}`;
  const choseAgain = holdout.selections > 1 ? ', and it chose again after looking' : '';
  const facts = [
    closed ? `${state === 'completed' ? 'completed, then ' : ''}${closed.as}` : state,
    counted(run.attempts, 'attempt'),
    `${formatSeconds(budget.spent_seconds)}${limit} spent`,
    holdout.looks > 0 && `${counted(holdout.looks, 'look')} at a holdout${choseAgain}`,
    run.attestations > 0 && counted(run.attestations, 'attestation'),
    pruned.checkpoints > 0 && `${counted(pruned.checkpoints, 'checkpoint')} pruned`,
    pruned.inputs.length > 0 && `${counted(pruned.inputs.length, 'input')} pruned`,
    run.evidence === 'checked' && `read ${counted(run.files, 'file')} (${formatBytes(run.bytes)})`,
  ].filter(Boolean);
  return [
    `Run ${name} (${id}): ${facts.join(', ')}.`,
    ...run.amendments.map((reason) => `  amended: ${reason}`),
    ...run.kept.flatMap(indentedKeptWork),
    ...run.seen_altered.map(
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
    !!bundle && bundle.events < signed && `  The bundle holds ${bundle.events} of them in full.`,
    found.key_pinned && '  It is signed by the key that you gave, or by one that this key endorsed.',
    found.extends !== null && `  It extends the head of ${counted(found.extends, 'event')} that you kept.`,
    ...found.witnesses.map((witness) => `  ${witnessLine(witness)}`),
    ...found.runs.flatMap(runLines),
    ...(caveats.length > 0 ? ['Not established:', ...caveats] : []),
  ]);
}
