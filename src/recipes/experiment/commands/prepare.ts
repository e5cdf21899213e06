import { jsonText } from '../files.js';
import { prepareExperiment } from '../prepare/prepare.js';
import type { Settings } from '../prepare/settings.js';

export async function prepare(settings: Settings): Promise<void> {
  const { path, sha256, plan, templateOrigin } = await prepareExperiment(settings);
  process.stdout.write(jsonText(plan));
  if (templateOrigin === 'tritium')
    console.error(
      "The tokenizer has no tool calls that can be written and read, so tritium's own chat template is used.",
    );
  console.error(`The plan's SHA-256 is ${sha256}. Run it with:\n  tritium experiment run --plan ${path}`);
}
