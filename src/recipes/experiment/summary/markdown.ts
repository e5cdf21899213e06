/** Renders summary.json as summary.md. */
import type { Comparison } from './statistics.js';
import type { Summary } from './summary.js';

export const fixed = (value: number): string => value.toFixed(3);
export const signed = (value: number): string => `${value < 0 ? '' : '+'}${fixed(value)}`;

function table(header: readonly string[], rows: readonly (readonly (string | number)[])[]): string {
  return [header, header.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

function devTable({ dev, selected_step }: Summary): string {
  const candidates = dev.candidates.map(({ step, agent, math, qualifies }) => [
    `step ${step}${step === selected_step ? ' (selected)' : ''}`,
    fixed(agent),
    fixed(math),
    qualifies ? 'yes' : 'no',
  ]);
  return table(
    ['Model', 'Agent reward', 'Math accuracy', `Math within ${dev.math_margin}`],
    [['baseline', fixed(dev.baseline.agent), fixed(dev.baseline.math), ''], ...candidates],
  );
}

function testTable({ test, selected_step }: Summary): string {
  const row = (name: string, { items, baseline, candidate, difference, interval }: Comparison) => [
    name,
    items,
    fixed(baseline),
    fixed(candidate),
    signed(difference),
    interval?.map(signed).join(' to ') ?? 'none: every item differs alike',
  ];
  return table(
    [
      'Measure',
      'Items',
      'Baseline',
      `Step ${selected_step}`,
      'Difference',
      `${test.confidence * 100}% interval`,
    ],
    [
      row('Agent reward', test.agent),
      row('Agent tasks solved', test.agent_solved),
      row('Math accuracy', test.math),
    ],
  );
}

function looksText({ holdout: { prior_looks, files } }: Summary): string {
  const before =
    prior_looks === 0
      ? 'The ledger held no use of these TEST sets as a holdout when the selection was made.'
      : `The ledger already held ${prior_looks} looks at these TEST sets when the selection was made, so it was not blind.`;
  const rows = files.map(({ path, looks, runs, selections }) => [path, looks, runs, selections]);
  return `${before} An undisturbed experiment looks at each twice, once for each model.\n\n${table(['TEST set', 'Looks', 'Runs', 'Selections'], rows)}`;
}

function chainTable({ experiment, selected, selected_step, selection_sha256 }: Summary): string {
  const ancestry = experiment.checkpoint_ancestry[selected_step];
  return table(
    ['Link', 'SHA-256'],
    Object.entries({
      Plan: experiment.plan_sha256,
      Baseline: ancestry?.base.sha256,
      'Resume qualification': experiment.resume_qualification_sha256,
      "Checkpoint's seal": ancestry?.seal_sha256,
      Adapter: ancestry?.export_sha256,
      'Merge audit': ancestry?.bf16_audit_sha256,
      'Merged model': selected.sha256,
      Selection: selection_sha256,
    }).map(([name, digest]) => [name, `\`${String(digest)}\``]),
  );
}

/** States the result in words, since a table of ties can be mistaken for a success. */
function findings({ dev, test, selected_step }: Summary): string {
  const selected = dev.candidates.find(({ step }) => step === selected_step);
  const effect = (what: string, { difference, interval }: Comparison): string =>
    interval && interval[0] * interval[1] > 0
      ? `On TEST its ${what} ${difference > 0 ? 'rose' : 'fell'} by ${fixed(Math.abs(difference))}, with an interval that excludes zero.`
      : `TEST does not show a change in its ${what}.`;
  const lines = [
    (selected?.agent ?? 0) <= dev.baseline.agent && 'It did no better than the baseline on DEV.',
    effect('agent reward', test.agent),
    effect('math accuracy', test.math),
    dev.baseline.math <= dev.math_margin &&
      "The baseline's DEV math score was so low that the margin guarded nothing.",
  ];
  return lines.flatMap((line) => (line ? [`- ${line}`] : [])).join('\n');
}

function versionsText({ experiment: { attempts, selection_rule_version } }: Summary): string {
  const rows = attempts.map(({ attempt, version }) => [attempt, version]);
  return `The Python ran from its frozen copy, and the selection followed version ${selection_rule_version} of the rule. tritium itself is not frozen; these versions drove the attempts.\n\n${table(['Attempt', 'tritium'], rows)}`;
}

export function summaryMarkdown(summary: Summary): string {
  const { selected, selected_step, dev_acceptance, experiment } = summary;
  const verdict = dev_acceptance
    ? 'Its math score stayed within the margin'
    : 'No candidate kept its math score within the margin';
  const sections = [
    '# Experiment summary',
    `Step ${selected_step} (\`${selected.path}\`) was selected on DEV. ${verdict} (\`dev_acceptance: ${String(dev_acceptance)}\`).`,
    findings(summary),
    `\`release_eligible: false\`. ${summary.notice}`,
    '## DEV',
    devTable(summary),
    '## TEST',
    testTable(summary),
    summary.test.method,
    looksText(summary),
    '## Chain',
    `Resume qualification passed before training, on ${experiment.qualified_runtime_binding.device.name}${experiment.adapter_changed_after_resume ? '' : ', but its steps left the adapter unchanged, so it shows little'}. The run is ${experiment.run}, its baseline is \`${String(experiment.checkpoint_ancestry[selected_step]?.base.path)}\`, and its schedule and data are in \`experiment-plan.json\`.`,
    chainTable(summary),
    versionsText(summary),
  ];
  return `${sections.join('\n\n')}\n`;
}
