/** A real run with all that a report shows: a crash, redone steps, a failure and an amendment. Its text is hostile. */
import { waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

export const MARKUP = `</script><img src=x onerror="window.ran=1"><!--'&amp;`;
export const FORMULA = '=1+1,"é"';

const metric = (step, values) => `${JSON.stringify({ type: 'metric', step, values })}\n`;

/** The first launch reports steps 1 to 5 and is killed. The second goes on from step 4, with other values. */
const FILES = {
  first: [1, 2, 3, 4, 5].map((step) => metric(step, { loss: 10 - step })).join(''),
  second: [
    metric(4, { loss: 0.5 }),
    metric(4, { [MARKUP]: -2 }),
    metric(5, { loss: 'NaN', step: 7 }),
    metric(6, { loss: 0.25, [FORMULA]: '-Infinity' }),
  ].join(''),
  complaint: `${'noise\n'.repeat(5000)}10%\r\x1b[31m100%\x1b[0m\n${MARKUP}\n`,
};

function planWith(score) {
  const say = (name) => `cat ${name} >> "$TRITIUM_EVENTS"`;
  const train = `if [ -e crashed ]; then ${say('second')}; else ${say('first')}; ${waitFor('never')}; fi`;
  return {
    name: MARKUP.replace('/', ''),
    budget: '1h',
    inputs: ['first', 'second'],
    stages: {
      train: { run: `${train}; echo weights > model`, outputs: ['model'] },
      score: { run: score },
    },
  };
}

/** `at` is called at each turn of the story. */
export async function tellStory(box, at = () => undefined) {
  for (const [name, text] of Object.entries(FILES)) box.write(name, text);
  const accuracy = (value) => `echo '${metric(undefined, { accuracy: value }).trim()}' >> "$TRITIUM_EVENTS"`;
  box.write('plan.yaml', planWith(`${accuracy(0.1)}; cat complaint; exit 9`));
  const { id } = await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.events('stage.metric').length === 5);
  await at('running');
  await box.killEverything();
  await at('interrupted');
  box.write('crashed', '');
  await box.tritium('run', 'plan.yaml');
  await at('failed');
  box.write('plan.yaml', planWith(accuracy(0.75)));
  await box.json('amend', id, '--reason', `fixed ${MARKUP}`);
  await box.json('run', 'plan.yaml');
  return id;
}
