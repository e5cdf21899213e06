/** Low-bit distillation, and the export of its artifacts. */
import { resolve } from 'node:path';
import type { RunStatus } from '../../projections/status.js';
import type { CommandContext } from '../../views/next-steps.js';
import type { Recipe } from '../recipe.js';
import type { CampaignRecord, Evaluation } from './rules/records.js';

const PERPLEXITY_NAMES: Record<Evaluation, string> = {
  'source-fp': 'source_perplexity',
  'grown-fp': 'grown_perplexity',
  'naive-salt-ptq': 'naive_perplexity',
  calibrated: 'calibrated_perplexity',
  'training-salt-artifact': 'perplexity',
};

export const campaign: Recipe = {
  name: 'campaign',
  commands: [
    {
      path: 'distill',
      description: 'distil a model into ternary planes or a file for llama.cpp; repeat the command to resume',
      load: () => import('./commands/distill.js'),
    },
    {
      path: 'campaign',
      description: 'the parts of a distillation, one by one',
      examples: ['campaign run --config campaign.json'],
    },
    {
      path: 'campaign teacher-cache',
      description: "write a model's next-token probabilities for each window of a corpus",
      load: () => import('./commands/teacher-cache.js'),
    },
    {
      path: 'campaign run',
      description: 'start, resume or re-attach to a campaign, and print its report',
      load: () => import('./commands/run.js'),
    },
    {
      path: 'campaign report',
      description: "write a campaign's report again from the ledger, and print it",
      load: () => import('./commands/report.js'),
    },
    {
      path: 'campaign score',
      description: "print a model's perplexity, and how close it is to another",
      load: () => import('./commands/score.js'),
    },
    { path: 'campaign stage', load: () => import('./commands/stage.js') },
    {
      path: 'generate',
      description: 'print the text that a model writes after a prompt',
      load: () => import('./commands/generate.js'),
    },
  ],
  rules: async () => (await import('./rules/index.js')).campaignRules,
  startArguments: ({ folder, source }, { pathArgument }, fresh) =>
    `campaign run --config ${pathArgument(resolve(folder, source))}${fresh ? ' --fresh' : ''}`,
  firstStep: { command: 'tritium distill MODEL --text FILE', purpose: 'make a ternary model' },
  stepsAfterCompletion({ stages, folder }, { pathArgument }) {
    const artifact = stages.find(({ name }) => name === 'export')?.outputs[0];
    if (!artifact) return [];
    const path = pathArgument(resolve(folder, artifact.path));
    return [{ command: `tritium generate ${path} --prompt 'Once'`, purpose: 'try it' }];
  },
  configSchema: async () => (await import('./config/schema.js')).configSchema,
  amendedSubmission: async (path) =>
    (await (await import('./commands/run.js')).loadCampaign(path)).submission,
  replaySteps: async (original, range) => (await import('./replay.js')).campaignReexecutions(original, range),
  resultMetrics({ kind, data }) {
    if (kind !== 'score') return [];
    const { evaluation, perplexity } = data as CampaignRecord<'score'>;
    return [[PERPLEXITY_NAMES[evaluation], perplexity]];
  },
  hubModel: ({ kind, data }) =>
    kind === 'prepared' ? (data as CampaignRecord<'prepared'>).hub_model : undefined,
  view: async () => (await import('./view.js')).campaignView,
  dependencies: async () => (await import('./dependencies.js')).engineDependencies,
};

/** Rebuilds an export's arguments from its stage's command, whose paths are relative to the run's folder. */
function exportArguments({ folder }: RunStatus, { plan, pathArgument }: CommandContext): string {
  const run = [plan.stages[0]?.run ?? []].flat();
  // The tokenizer's version comes last, and only the stage takes it.
  const args = run.slice(3, run.at(-2) === '--tokenizer-version' ? -2 : undefined);
  const isPath = (index: number): boolean =>
    index === 0 || ['--output', '--tokenizer'].includes(args[index - 1] ?? '');
  return args
    .map((arg, index) => (isPath(index) ? pathArgument(resolve(folder, arg.replaceAll('{{{{', '{{'))) : arg))
    .join(' ');
}

export const modelExport: Recipe = {
  name: 'export',
  commands: [
    {
      path: 'campaign export',
      description: 'write an artifact for transformers or llama.cpp, or an unquantised model as an F16 GGUF',
      load: () => import('./commands/export.js'),
    },
    { path: 'campaign export-stage', load: () => import('./commands/export-stage.js') },
  ],
  // An export has no records and no report, only its sealed output.
  rules: () => Promise.resolve({}),
  startArguments: (run, wording, fresh) =>
    `campaign export ${exportArguments(run, wording)}${fresh ? ' --fresh' : ''}`,
};
