import { symlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { Sandbox } from '../../../support/sandbox.js';
import { copyOf, EXPECTED, shardsOf } from './merge-folders.js';

const audit = (box, { base, merged, adapter }, ...flags) =>
  box.tritium('audit', 'merge', base, merged, adapter, ...flags);

test('a faithful merge exits 0, and --output gets what --json prints', async (t) => {
  const [box, folders] = [new Sandbox(t), copyOf(t)];

  const plain = await audit(box, folders, '--output', 'new/audit.json');
  const json = await audit(box, folders, '--json');

  t.deepEqual([plain.status, json.status], [0, 0]);
  t.regex(plain.stdout, /^The merge is faithful\.\ntargets +14 /);
  t.is(box.read('new/audit.json'), json.stdout);
  t.like(JSON.parse(json.stdout), { status: 'passed', ...EXPECTED.plain.figures });
});

test('an unfaithful merge exits 3, names the tensor, and leaves no earlier pass in --output', async (t) => {
  const [box, folders] = [new Sandbox(t), copyOf(t)];
  box.write('audit.json', { status: 'passed' });

  const { status, stdout, stderr } = await audit(
    box,
    { ...folders, merged: folders.base },
    '--json',
    '--output',
    'audit.json',
  );

  t.is(status, 3);
  t.regex(stderr, /^tritium: model\.layers\.\S+\.weight at \[\d+, \d+\] is still the base's .*\n$/);
  t.like(JSON.parse(stdout), { status: 'failed', check: 'wrong_update' });
  t.is(box.read('audit.json'), stdout);
});

test('a truncated shard, and an output that is an input or a link, exit 2 and write nothing', async (t) => {
  const [box, folders] = [new Sandbox(t), copyOf(t)];
  symlinkSync(box.write('precious', 'keep me'), box.path('link'));
  truncateSync(shardsOf(folders.merged)[0], 100);

  for (const [output, message] of [
    [join(folders.adapter, 'adapter_config.json'), /lies inside .*adapter/],
    ['link', /is a symbolic link/],
    ['audit.json', /safetensors is truncated/],
  ]) {
    const { status, stderr } = await audit(box, folders, '--output', output);
    t.is(status, 2);
    t.regex(stderr, message);
  }
  t.deepEqual([box.exists('audit.json'), box.read('precious')], [false, 'keep me']);
});
