import { setUpEngine } from '../recipes/campaign/engine/torch/set-up.js';
import { planEnvironment } from '../recipes/experiment/set-up.js';
import { printResult, type JsonFlag } from './shared/output.js';

interface SetupFlags extends JsonFlag {
  readonly python?: string;
  readonly gymPython?: string;
  readonly gym: boolean;
  readonly engine?: boolean;
}

export async function setup(flags: SetupFlags): Promise<void> {
  if (flags.engine) {
    const python = await setUpEngine(flags.python);
    return printResult(flags, { engine_python: python }, () => `engine: ${python}`);
  }
  const installTrainer = await planEnvironment('trainer', flags.python);
  const installGym = flags.gym ? await planEnvironment('gym', flags.gymPython) : undefined;
  const made = { python: await installTrainer(), gym_python: (await installGym?.()) ?? null };
  printResult(flags, made, () =>
    [
      `trainer: ${made.python}`,
      `gym:     ${made.gym_python ?? 'left out; run experiments with --gym plain'}`,
    ].join('\n'),
  );
}
