// Root can read and write anything, so as root it needs util-linux's setpriv to give that up.
import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { TEACHER, TEXT } from '../../recipes/campaign/tiny-example.js';
import { prepareCommand, standInPython } from '../../recipes/experiment/support.js';
import { given } from '../../support/plans.js';
import { TRITIUM } from '../../support/sandbox.js';

const UNPRIVILEGED =
  process.getuid() === 0 ? ['setpriv', '--bounding-set=-dac_override,-dac_read_search'] : ['env'];
const MERGE = join(import.meta.dirname, '../../recipes/experiment/merge-audit/fixtures');
const PLAN = { stages: { a: { run: 'echo a > model', outputs: ['model'], deterministic: true } } };

async function furnished(t) {
  const box = given(t, PLAN, { 'book.txt': readFileSync(TEXT, 'utf8').slice(0, 3000) });
  t.teardown(() => execFileSync('chmod', ['-R', 'u+rwX', box.work]));
  Object.assign(box.env, { HF_HUB_OFFLINE: '1', TRITIUM_ENVIRONMENTS: box.path('environments') });
  prepareCommand(box);
  renameSync(box.path('base'), box.path('base-model'));
  renameSync(standInPython(box), box.path('python'));
  cpSync(TEACHER, box.path('teacher'), { recursive: true });
  cpSync(`${MERGE}/qwen2`, box.path('base'), { recursive: true });
  cpSync(`${MERGE}/plain`, box.work, { recursive: true });
  const [command, ...prefix] = UNPRIVILEGED;
  const node = (...args) => box.spawn(command, [...prefix, process.execPath, ...args]).done;
  await node(TRITIUM, 'run', 'plan.yaml');
  box.write('anchor', (await box.tritium('audit', 'anchor')).stdout);
  box.write('key', (await box.json('audit', 'export', 'work', '--output', 'bundle')).key);
  return { box, node };
}

test('no command prints a stack trace for a missing, unreadable, unwritable or wrong kind of path', async (t) => {
  const { box, node } = await furnished(t);

  const { status, stderr } = await node(join(import.meta.dirname, 'bad-paths/sweep.js'));

  t.is(status, 0, stderr.slice(-3000));
  const outcomes = JSON.parse(box.read('outcomes.json'));
  t.true(outcomes.filter(({ message }) => /EACCES/.test(message)).length > 50);
  t.deepEqual(
    outcomes.filter(({ kind, message }) => kind === 'defect' || /\n\s+at /.test(message)),
    [],
  );
});
