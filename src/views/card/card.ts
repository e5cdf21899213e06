/** A Hugging Face model card. All that it says comes from the ledger. */
import { posix } from 'node:path';
import type { BaseModel, OriginInput } from '../../audit/ancestry/origin-inputs.js';
import type { Origin, OriginRun } from '../../audit/ancestry/origin.js';
import type { GitState } from '../../events/environment.js';
import type { SealedModel } from '../../evidence/model/files.js';
import { isSecretFile } from '../../evidence/secret-files.js';
import { displayPath } from '../../platform/files/names.js';
import { counted, formatSeconds } from '../format.js';
import { code, frontMatter, table } from './markdown.js';
import { publicPath, withPublicPaths } from './private-paths.js';

const HUB_NAME = /^[A-Za-z0-9][\w.-]*\/[A-Za-z0-9][\w.-]*$/;
/** A longer table is folded away. The Trainer alone reports over a hundred parameters. */
const MAX_OPEN_ROWS = 25;

const ISOLATION_TEXT = {
  namespaces: 'Every launch was isolated by namespaces',
  landlock: 'Every launch was isolated, some by Landlock alone',
  none: 'Not every launch was isolated',
} as const;

export interface CardFacts {
  readonly origin: Origin;
  readonly model: SealedModel;
  /** The ledger's name, and its verifier key. */
  readonly ledger: string;
  readonly key: string;
  /** The key of the model's signature in PEM, if it has one. */
  readonly modelKey: string | undefined;
}

type Block = string | false;

const path = (text: string): string => code(publicPath(displayPath(text)));
const runText = ({ name, id }: OriginRun): string => `${code(name)} (${code(id)})`;

function section(heading: string, blocks: readonly Block[], ifEmpty: string): Block[] {
  return [`## ${heading}`, ...(blocks.some(Boolean) ? blocks : [ifEmpty])];
}

function foldedTable(noun: string, headings: readonly string[], rows: readonly string[][]): Block {
  const shown = table(headings, rows);
  return rows.length > MAX_OPEN_ROWS
    ? `<details><summary>${counted(rows.length, noun)}</summary>\n\n${String(shown)}\n\n</details>`
    : shown;
}

/** A short secret could be guessed from its digest. */
function inputTable(inputs: readonly OriginInput[], role?: (input: OriginInput) => string): Block {
  const rows = inputs
    .filter((input) => !isSecretFile(input.path))
    .map((input) => [path(input.path), role?.(input) ?? input.kind, code(input.digest)]);
  return foldedTable('input', ['Path', role ? 'Role' : 'Kind', 'Digest'], rows);
}

function baseModelBlocks({ name, revision, basis, weights }: BaseModel): Block[] {
  const named = `${path(name)}, ${revision === null ? 'with no recorded revision' : `revision ${code(revision)}`}`;
  if (basis === 'reported') return [`${named}. A stage reported this name, and its weights were not hashed.`];
  const rows = weights.map((file) => [path(posix.basename(file.path)), code(file.digest)]);
  return [`${named}.`, foldedTable('file', ['Weights', 'Digest'], rows)];
}

function commitText(git: GitState | null): string {
  if (!git) return 'no git commit was recorded';
  const changes =
    git.dirty === null ? ', perhaps with uncommitted changes' : git.dirty ? ', with uncommitted changes' : '';
  return `commit ${code(git.commit)}${changes}`;
}

function valueTables(runs: readonly OriginRun[], key: 'params' | 'metrics', heading: string): Block[] {
  return runs.flatMap((run, index) => {
    const rows = Object.entries(run[key]).map(([name, value]) => [
      code(name),
      code(withPublicPaths(String(value))),
    ]);
    const shown = foldedTable(heading.toLowerCase(), [heading, 'Value'], rows);
    // An earlier run's numbers must not read as this model's.
    return [shown && index > 0 && `Of the earlier run ${runText(run)}:`, shown];
  });
}

function selectionText({ selection }: Origin): Block {
  if (!selection) return false;
  const { chosen, is_chosen, accepted } = selection;
  const outcome = is_chosen
    ? `This is the selected candidate, ${code(chosen)}`
    : `This candidate was **not** selected: ${code(chosen)} was`;
  return `${outcome}.${accepted ? '' : " No candidate met the selection's condition."}`;
}

function looksText({ holdouts, looks, prior_looks, runs }: Origin): string {
  if (holdouts.length === 0) return 'No holdout was declared, so looks at test data were not counted.';
  const declared = runs.flatMap(({ enforced }) =>
    enforced.holdouts.filter(({ protection }) => protection !== 'kept'),
  );
  return [
    `${counted(looks, 'look')} at test data ${looks === 1 ? 'is' : 'are'} recorded.`,
    ...(prior_looks > 0 ? [`The selection came after ${counted(prior_looks, 'earlier look')}.`] : []),
    ...declared.map((holdout) => `${path(holdout.path)} may have been read without a recorded look.`),
  ].join(' ');
}

function computeBlocks({ runs, cost, isolation, absent_runs }: Origin): Block[] {
  const rows = runs.map((run) => {
    const { spent_seconds, limit_seconds, gpu_seconds } = run.budget;
    const pythons = run.environment?.pythons.map(({ version }) => `Python ${version}`) ?? [];
    const software = run.environment && [run.environment.os, ...new Set(pythons)].join(', ');
    return [
      runText(run),
      run.state,
      formatSeconds(spent_seconds),
      limit_seconds === null ? 'none' : formatSeconds(limit_seconds),
      formatSeconds(gpu_seconds),
      software === null ? 'not recorded' : code(software),
    ];
  });
  return [
    `${formatSeconds(cost.seconds)} in all, with ${formatSeconds(cost.gpu_seconds)} of GPU time. That includes failed attempts, and the other stages of these runs. ${ISOLATION_TEXT[isolation]}.`,
    table(['Run', 'State', 'Time', 'Budget', 'GPU time', 'Software'], rows),
    absent_runs.length > 0 && `It leaves out ${absent_runs.map(code).join(', ')}, whose outputs were reused.`,
  ];
}

/** The commands hold no text from the ledger, since readers paste them into a shell. */
function verifyBlocks({ model, key, modelKey }: CardFacts): Block[] {
  const rows = model.files
    .filter((file) => !isSecretFile(file.path))
    .map(({ name, ...file }) => [path(name === '.' ? posix.basename(file.path) : name), code(file.digest)]);
  return [
    "This card proves nothing by itself. Ask the publisher for the run's bundle, and get the ledger's key from a source that you trust. Then, with the model at `MODEL`:",
    '```sh\ntritium verify run.bundle --key ledger.key --subject MODEL\n```',
    `When this card was written, the key was ${code(key)}.`,
    ...(modelKey === undefined
      ? []
      : [
          'The model also has an OpenSSF signature. With the key below as `model.pem`:',
          '```sh\nmodel_signing verify key MODEL --signature model.sig --public_key model.pem\n```',
          `\`\`\`\n${modelKey}\`\`\``,
        ]),
    foldedTable('file', ['Sealed file', 'Digest'], rows),
  ];
}

function metadataOf({ origin, model, ledger }: CardFacts): object {
  const { run, digest, run_name } = origin.output;
  // A frozen model has a revision only if it came from the hub. Any other is named by its path.
  const onHub = origin.base_models.filter(
    ({ name, revision, basis }) => HUB_NAME.test(name) && (revision !== null || basis === 'reported'),
  );
  const names = [...new Set(onHub.map(({ name }) => name))];
  return {
    model_name: run_name,
    ...(names.length > 0 && { base_model: names.length === 1 ? names[0] : names }),
    tags: ['tritium', ...(model.files.some((file) => file.path.endsWith('.gguf')) ? ['gguf'] : [])],
    tritium: { ledger, run, output: publicPath(displayPath(origin.output.path)), digest },
  };
}

export function modelCard(facts: CardFacts): string {
  const { origin, model } = facts;
  const { output, runs, base_models, code: sources, data, holdouts, amendments } = origin;
  const results = valueTables(runs, 'metrics', 'Metric');
  const sealed = model.path === output.path ? 'sealed it' : `sealed it as part of ${path(output.path)}`;
  const blocks = [
    frontMatter(metadataOf(facts)),
    `# ${code(output.run_name)}`,
    `This is ${path(model.path)} of the tritium run ${code(output.run)}. Its stage ${code(output.stage)} ${sealed} on ${new Date(output.at).toISOString().slice(0, 10)}, with the digest ${code(output.digest)}.`,
    selectionText(origin),
    ...section('Base model', base_models.flatMap(baseModelBlocks), 'None was recorded.'),
    ...section(
      'Data',
      [inputTable([...data, ...holdouts], (input) => (holdouts.includes(input) ? 'holdout' : 'input'))],
      'None was recorded.',
    ),
    '## Code',
    runs
      .map(
        (run) =>
          `- Run ${runText(run)}: ${commitText(run.git)}. Its ${run.recipe === null ? 'plan' : 'config'} is ${path(posix.basename(run.source.path))}, ${code(run.source.digest)}.`,
      )
      .join('\n'),
    inputTable(sources),
    ...section('Parameters', valueTables(runs, 'params', 'Parameter'), 'None were recorded.'),
    '## Compute',
    ...computeBlocks(origin),
    ...section(
      'Results',
      [results.some(Boolean) && 'These are the last values that the stages reported.', ...results],
      'None were recorded.',
    ),
    looksText(origin),
    ...section(
      'Amendments',
      [
        amendments.length > 0 &&
          amendments
            .map(({ run, reason }) => `- In run ${code(run)}: ${code(withPublicPaths(reason))}`)
            .join('\n'),
      ],
      'None.',
    ),
    '## How to verify',
    ...verifyBlocks(facts),
  ];
  return `${blocks.filter(Boolean).join('\n\n')}\n`;
}
