/** A trainer of four steps that the test lets through one by one. Its model shows which data each step read. */
import { given } from './plans.js';
import { until } from './sandbox.js';

export const TRAINER = `set -e
echo $$ >> starts
mkdir -p ck
for step in 1 2 3 4; do
  [ -e ck/$step ] && continue
  until [ -e go$step ]; do sleep 0.02; done
  echo "$step $(cat src/data.txt)" > ck/$step
  digest=$(sha256sum < ck/$step | cut -c1-64)
  [ -n "$SILENT" ] ||
    echo '{"type":"checkpoint","step":'$step',"files":[{"path":"ck/'$step'","digest":"sha256:'$digest'"}]}' >> "$TRITIUM_EVENTS"
  echo $step >> steps
done
cat ck/\${ONLY_STEP:-*} > model
`;

export function steppingPlan(train = {}, rest = {}) {
  return {
    inputs: ['src'],
    stages: {
      train: { run: ['sh', 'src/train.sh'], keep: ['ck'], outputs: ['model'], ...train },
      score: { run: 'wc -l < model > score && echo scored >> scorings', outputs: ['score'] },
    },
    ...rest,
  };
}

export function stepping(t, train, rest) {
  return given(t, steppingPlan(train, rest), { 'src/train.sh': TRAINER, 'src/data.txt': 'good' });
}

export function allow(box, ...steps) {
  for (const step of steps) box.write(`go${step}`, '');
}

/** Returns once the ledger says that the inputs were unchanged after that step's checkpoint. */
export async function checkedThrough(box, step) {
  await until(() => {
    const saved = box.events('checkpoint.saved').findLast(({ data }) => data.step === step);
    return saved && box.events('launch.checked').some(({ seq }) => seq > saved.seq);
  });
}

export function savedThrough(box, step) {
  return until(() => box.events('checkpoint.saved').some(({ data }) => data.step === step));
}

export const modelOf = (...data) => data.map((text, index) => `${index + 1} ${text}\n`).join('');
