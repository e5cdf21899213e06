// The README's commands, as a shell reads them. .ci/run itself runs `npm ci` and `npm test`.
import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { parsed } from '../../support/command-line.js';
import { Sandbox, TRITIUM } from '../../support/sandbox.js';

const ROOT = join(import.meta.dirname, '../../..');
const EXAMPLE = join(ROOT, 'examples/tiny-campaign');
const README = readFileSync(join(ROOT, 'README.md'), 'utf8');
const blocks = (language) =>
  [...README.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, 'gms'))].map(([, text]) => text);
const [oneLine, installing, ownWork, distilling, experimenting, ...others] = blocks('sh');

async function typed(t, box, commands) {
  const script = `tritium() { "${process.execPath}" "${TRITIUM}" "$@"; }\n${commands}`;
  const { status, stdout, stderr } = await box.spawn('sh', ['-ec', script]).done;
  t.is(status, 0, stderr);
  return stdout;
}

test.serial('`npm start` distils the small teacher, and verifies it', async (t) => {
  const box = new Sandbox(t);
  cpSync(join(ROOT, 'package.json'), box.path('package.json'));
  cpSync(EXAMPLE, box.path('examples/tiny-campaign'), {
    recursive: true,
    filter: (path) => path !== join(EXAMPLE, 'out'),
  });

  await typed(t, box, `ln -s "${ROOT}/bin" bin\n${installing.split('\n')[0].replace('npm ci && ', '')}`);

  t.true(box.exists('examples/tiny-campaign/out/tiny/model.gguf'));
});

test.serial('its first example runs a script with no plan', async (t) => {
  const box = new Sandbox(t);
  box.write('train.py', 'import sys\nprint(sys.argv[1:])\n');

  t.is(await typed(t, box, oneLine), "['--lr', '1e-3']\n");
});

test.serial('its plan runs, and gives a report and a bundle that verifies', async (t) => {
  const box = new Sandbox(t);
  box.write('plan.yaml', blocks('yaml')[0]);
  box.write('data/train.jsonl', '{}\n');
  box.write(
    'src/train.py',
    "import os\nos.makedirs('work/model')\nopen('work/model/weights', 'w').write('1')\n",
  );
  box.write('src/score.py', "print('{}')\n");

  await typed(t, box, ownWork);

  t.regex(box.read('report.html'), /^<!doctype html>/i);
  t.like(await box.json('verify', 'run.bundle'), { ok: true });
});

test.serial(
  'its distillation gives llama.cpp a GGUF, with the small teacher for the hub model',
  async (t) => {
    const commands = distilling
      .replace(/HuggingFaceTB\/\S+/, `"${EXAMPLE}/teacher" --steps 4`)
      .replace('llama-cli -m', 'head -c 4');

    t.regex(await typed(t, new Sandbox(t), commands), /\nGGUF$/);
  },
);

// At full size it takes hours; experiment.test.js runs these commands on a small model.
test("its experiment's commands are ones that the parser takes, and it has no others", async (t) => {
  const wordsOf = (line) =>
    execFileSync('sh', ['-c', `printf '%s\\0' ${line}`], { encoding: 'utf8' })
      .split('\0')
      .slice(1, -1);

  const commands = await Promise.all(experimenting.trim().split('\n').map(wordsOf).map(parsed));

  t.deepEqual(commands, ['setup', 'experiment prepare', 'experiment run']);
  t.deepEqual(others, []);
});
