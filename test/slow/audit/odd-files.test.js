// Links, pipes, sockets and names that are not UTF-8, from the seal to the unpacked bundle.
import { createHash } from 'node:crypto';
import { lstatSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import test from 'ava';
import { given, run } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

async function verdict(box, ...args) {
  const { status, stdout } = await box.tritium('verify', ...args, '--json');
  const { problems, runs } = JSON.parse(stdout);
  return {
    status,
    problems: problems.map(({ message }) => message).join('\n'),
    unchecked: Object.fromEntries(runs[0].not_checked.map(({ path, reason }) => [path, reason])),
  };
}

async function attested(box) {
  await box.json('audit', 'attest', '.', '--output', 'envelopes');
  const subjects = box
    .lines('envelopes')
    .flatMap((line) => JSON.parse(Buffer.from(JSON.parse(line).payload, 'base64')).subject);
  return Object.fromEntries(subjects.map(({ name, digest }) => [name, digest.sha256]));
}

const sha256 = (text) => createHash('sha256').update(text).digest('hex');

const LINKING = {
  stages: {
    train: {
      run: [
        'mkdir -p model ck/step; echo last > ck/step-9; echo shard > ck/step/shard; echo own > model/own',
        'ln -s step-9 ck/last; ln -s ../ck/last model/w; ln -s ../ck/step model/step',
        'ln -s own model/same; ln -s "$PWD/model/own" model/absolute; ln -s ../ck/none model/dangling',
        'ln -s self model/self; ln -s .. model/up; ln -s ../../model ck/step/back; ln -s /bin/sh model/python',
      ].join('\n'),
      keep: ['ck'],
      outputs: ['model'],
    },
  },
};
const NOT_COVERED = { 'model/python': 'link', 'model/step/back': 'link', 'model/up': 'link' };

test.serial("a seal covers what its folder's links lead to", async (t) => {
  const box = given(t, LINKING);
  // A daemon that a command starts would exit when idle, and stop watching.
  await box.daemon();
  await box.json('run', 'plan.yaml');
  t.deepEqual(await verdict(box), { status: 0, problems: '', unchecked: NOT_COVERED });
  t.deepEqual(await attested(box), {
    'model/own': sha256('own\n'),
    'model/step/shard': sha256('shard\n'),
    'model/w': sha256('last\n'),
  });
  t.is((await box.tritium('audit', 'why', 'model')).status, 0);

  const repoint = (target) => () => {
    rmSync(box.path('ck/last'));
    symlinkSync(target, box.path('ck/last'));
  };
  const changes = [
    [/model\/w was altered/, () => box.write('ck/step-9', 'LAST\n'), () => box.write('ck/step-9', 'last\n')],
    [/model\/w was altered/, repoint('step/shard'), repoint('step-9')],
    [
      /model\/step\/more was added/,
      () => box.write('ck/step/more', ''),
      () => rmSync(box.path('ck/step/more')),
    ],
    [/model\/dangling was altered/, () => box.write('ck/none', ''), () => rmSync(box.path('ck/none'))],
  ];
  for (const [index, [message, change, undo]] of changes.entries()) {
    change();
    await until(() => box.events('evidence.altered').length > index, `the daemon to see ${change}`);
    const { status, problems } = await verdict(box);
    t.is(status, 3);
    t.regex(problems, message);
    if (index === 0) t.is((await run(box)).status, 3);
    undo();
    await until(() => box.events('evidence.restored').length > index, `the daemon to see ${undo}`);
  }
});

test.serial('a bundle holds what the links lead to, and unpacks it as plain files', async (t) => {
  const box = given(t, LINKING);
  await box.json('run', 'plan.yaml');
  await box.json('audit', 'export', '.', '--evidence', '--output', 'bundle');

  await box.json('audit', 'unpack', 'bundle', '--output', 'opened');

  t.true(lstatSync(box.path('opened/evidence/model/w')).isFile());
  t.is(box.read('opened/evidence/model/w'), 'last\n');
  t.is(box.read('opened/evidence/model/step/shard'), 'shard\n');
  t.deepEqual(await verdict(box, 'bundle', '--dir', '.'), {
    status: 0,
    problems: '',
    unchecked: NOT_COVERED,
  });
  box.write('ck/step/shard', 'other');
  t.regex((await verdict(box, 'bundle', '--dir', '.')).problems, /model\/step\/shard was altered/);
});

test.serial('pipes and sockets fail nothing, and a Latin-1 name is evidence like any other', async (t) => {
  const listen = `require('net').createServer().listen('out/socket', () => process.kill(process.pid, 'SIGKILL'))`;
  const stages = {
    make: {
      run: [
        'mkdir out; mkfifo out/pipe',
        `${process.execPath} -e "${listen}" || true`,
        `e=$(printf '\\351'); mkdir out/d$e; cat in/caf$e > out/d$e/caf$e; echo other > out/d$e/café`,
        'echo linked > kept$e; ln -s ../kept$e out/link',
      ].join('\n'),
      outputs: ['out'],
    },
    again: { run: 'cat out/link out/d*/* in/caf* > sum', outputs: ['sum'], deterministic: true },
  };
  const box = given(t, { inputs: ['in'], stages }, { 'in/plain': '' });
  const latin = (path) => Buffer.from(box.path(path), 'latin1');
  writeFileSync(latin('in/café'), 'latin\n');
  await box.spawn('mkfifo', ['in/pipe']).done;

  await box.json('run', 'plan.yaml');

  const unchecked = { 'in/pipe': 'special', 'out/pipe': 'special', 'out/socket': 'special' };
  t.deepEqual(await verdict(box), { status: 0, problems: '', unchecked });
  t.like(await attested(box), {
    'out/d\0e9/caf\0e9': sha256('latin\n'),
    'out/d\0e9/café': sha256('other\n'),
    'out/link': sha256('linked\n'),
  });
  t.like(await box.tritium('audit', 'replay', '.'), { status: 0 });
  await box.json('audit', 'export', '.', '--evidence', '--output', 'bundle');
  await box.json('audit', 'unpack', 'bundle', '--output', 'opened');
  for (const path of ['in/café', 'out/dé/café'])
    t.is(readFileSync(latin(`opened/evidence/${path}`), 'utf8'), 'latin\n');
  t.like(await verdict(box, 'bundle', '--dir', 'opened/evidence'), { status: 0 });

  for (const path of ['in/café', 'out/dé/café']) writeFileSync(latin(path), 'LATIN\n');
  t.regex(
    (await verdict(box, 'bundle', '--dir', '.')).problems,
    /in\/caf\\xe9 was altered.*\n.*out\/d\\xe9\/caf\\xe9 was altered/,
  );
  t.regex(
    (await box.tritium('verify')).stdout,
    /1 problem.*out\/d\\xe9\/caf\\xe9 was altered.*moved on: in\/caf\\xe9\n/s,
  );
});
