// Each test mounts inside a mount namespace of its own, which ends with its last process.
import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { given } from '../../support/plans.js';
import { TRITIUM } from '../../support/sandbox.js';

const MODULE = new URL('../../../dist/evidence/recovery-folder.js', import.meta.url);
const UNSHARE = ['--mount', '--propagation=private', ...(process.getuid() === 0 ? [] : ['--map-root-user'])];

async function inNamespace(t, box, script) {
  const preamble = `tritium() { "${process.execPath}" "${TRITIUM}" "$@"; }`;
  const result = await box.spawn('unshare', [...UNSHARE, 'sh', '-ec', `${preamble}\n${script}`]).done;
  t.is(result.status, 0, result.stderr);
  return result;
}

function volume(box, name) {
  mkdirSync(join(box.root, name), { recursive: true });
  return join(box.root, name);
}

test('an output or `keep` path that is or holds a mount point has its contents moved aside', async (t) => {
  const run = 'for f in out/model kept/state logs/disk/log file; do cat version > $f; done';
  const stages = { train: { run, outputs: ['out', 'logs', 'file'], keep: ['kept'] } };
  const box = given(t, { stages }, { version: 'old', file: '', '../file': '' });
  const [out, kept, disk] = ['out', 'kept', 'disk'].map((name) => volume(box, name));
  volume(box, 'kept/lost+found');

  await inNamespace(
    t,
    box,
    `mkdir -p out kept logs/disk
    mount --bind ${out} out; mount --bind ${kept} kept; mount --bind ${disk} logs/disk; mount --bind ../file file
    tritium run plan.yaml
    test ! -e recovery
    mkfifo out/pipe; echo odd > "out/$(printf 'caf\\351')"; printf new > version
    tritium run plan.yaml --fresh
    tritium verify`,
  );

  const places = Object.fromEntries(box.events('recovery.moved').map(({ data }) => [data.path, data.to]));
  t.deepEqual(
    [`${places.out}/model`, `${places.kept}/state`, `${places.logs}/disk/log`, places.file].map((path) =>
      box.read(path),
    ),
    Array(4).fill('old'),
  );
  t.deepEqual(readdirSync(box.path(places.out), 'latin1'), ['café', 'model']);
  t.deepEqual(
    ['../out/model', '../kept/state', '../disk/log', '../file'].map((path) => box.read(path)),
    Array(4).fill('new'),
  );
  t.deepEqual([readdirSync(out), readdirSync(kept)], [['model'], ['lost+found', 'state']]);
});

test('what was moved out of a mount point can be moved back, but replaces nothing', async (t) => {
  const box = given(t, {}, { '../out/deep/model': 'old' });
  const call = (text) => `"${process.execPath}" -e "import('${MODULE}').then((it) => it.${text})"`;
  const back = call("moveBack('.', 'recovery/20200101T000000Z/out', 'out')");

  const { stderr } = await inNamespace(
    t,
    box,
    `mkdir out; mount --bind ../out out
    ${call("moveToRecovery('.', 'out', 'recovery/20200101T000000Z/out')")}
    test ! -e out/deep; touch out/mine
    ${back} && exit 1
    rm out/mine
    ${back}`,
  );

  t.regex(stderr, /out is in the way/);
  t.deepEqual([box.read('../out/deep/model'), box.exists('recovery')], ['old', false]);
});

test("a bind mount of a run's folder is that run, and a copy is not", async (t) => {
  const stages = {
    train: { run: 'echo x >> starts; test -e go || exit 1; touch model', outputs: ['model'] },
  };
  const box = given(t, { stages }, { 'rival.yaml': { stages } });

  const { stdout } = await inNamespace(
    t,
    box,
    `tritium run plan.yaml && exit 1
    mkdir ../bound; mount --bind . ../bound; cd ../bound; touch go
    tritium run plan.yaml > /dev/null
    tritium status . --json > status.json
    tritium run rival.yaml || echo "rival $?"
    cp -a ../work ../copy; cd ../copy
    tritium run plan.yaml 2>&1 | grep -o 'is a copy'`,
  );

  t.regex(stdout, /^rival 5\nis a copy\n$/m);
  t.is(box.events('run.created').length, 1);
  t.deepEqual(box.lines('starts'), ['x', 'x']);
  t.like(JSON.parse(box.read('status.json')), { runs: [{ state: 'completed', folder: box.work }] });
});
