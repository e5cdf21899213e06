/** Decides which model a suite is for, and writes its specifications before that model is loaded. */
import { TritiumError } from '../../../errors.js';
import type { Selection } from '../../../events/selection.js';
import { fileSha256, readJson, writeFile } from '../files.js';
import type { Pinned } from '../rules/documents.js';
import { CHOICE_FILE, filesOfStep, SELECTION_FILE, SELECTION_STAGE, type Suite } from '../rules/layout.js';
import { evaluationsOf, specificationFiles, type Subject } from '../specifications.js';
import type { Launch } from './launch.js';

export function sealedSelection({ resume }: Launch): Selection & { readonly step: number } {
  if (!resume.needs[SELECTION_STAGE]?.outputs.length)
    throw new TritiumError(
      'altered',
      `${resume.stage} may not run before the selection on DEV is sealed; use \`tritium experiment run\``,
    );
  const selection = readJson(CHOICE_FILE) as Selection;
  return { ...selection, step: Number(selection.values.step) };
}

export function modelOf(launch: Launch, model: Suite['model']): Pinned {
  if (model === 'baseline') return launch.params.protocol.baseline;
  const step = model === 'candidate' ? sealedSelection(launch).step : model;
  return {
    path: filesOfStep(step).merged,
    sha256: launch.resultOf(`audit[${step}]`, 'ancestry').merged_sha256,
  };
}

export async function subjectOf(launch: Launch, suite: Suite): Promise<Subject> {
  if (suite.split === 'test') sealedSelection(launch);
  return {
    model: modelOf(launch, suite.model),
    selection_sha256: suite.split === 'test' ? await fileSha256(SELECTION_FILE) : null,
  };
}

export async function specify(launch: Launch, suite: Suite): Promise<void> {
  const evaluations = evaluationsOf(launch.params, suite, await subjectOf(launch, suite));
  for (const [path, text] of specificationFiles(suite, evaluations)) writeFile(path, text);
}
