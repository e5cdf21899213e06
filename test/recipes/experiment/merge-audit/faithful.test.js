// Merges that PEFT made pass, with the scales that PEFT used and the values that torch finds.
import { execFileSync } from 'node:child_process';
import { appendFileSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { parseAdapterConfig } from '../../../../dist/recipes/experiment/merge-audit/adapter-config.js';
import { auditMerge } from '../../../../dist/recipes/experiment/merge-audit/audit.js';
import { refuses, scratchFolder } from '../../../formats/helpers.js';
import {
  configure,
  copyOf,
  editTensor,
  EXPECTED,
  foldersOf,
  readTensors,
  shardsOf,
  unshard,
  writeTensors,
} from './merge-folders.js';

const COREUTILS = `find -L . -type f -not -path '*/.*' -printf '%P\\0' | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum`;

for (const [name, { scales, figures }] of Object.entries(EXPECTED).filter(([name]) => name !== 'vanished')) {
  test(`the merge "${name}" passes`, async (t) => {
    const folders = foldersOf(name);
    const config = parseAdapterConfig(
      readFileSync(join(folders.adapter, 'adapter_config.json'), 'utf8'),
      name,
    );

    const audit = await auditMerge(folders);

    t.like(audit, { status: 'passed', all_finite: true, ...figures });
    t.true(audit.max_abs_merge_error > 0 && audit.max_abs_merge_error < 2 ** -7);
    for (const [module, scale] of Object.entries(scales)) t.is(config.forModule(module).scale, scale, module);
  });
}

test('the fixtures cover both sharded and whole models', (t) => {
  const { base, merged } = foldersOf('plain');
  t.deepEqual(
    [base, merged, foldersOf('patterns').merged].map((folder) => shardsOf(folder).length > 1),
    [true, true, false],
  );
});

test('a layer that is not square needs no fan_in_fan_out, and a square one goes by it', async (t) => {
  const folders = copyOf(t, 'conv1d');
  configure(folders, { fan_in_fan_out: false });

  t.like(await auditMerge(folders), { check: 'wrong_update', tensor: 'transformer.h.0.attn.c_proj.weight' });
});

test("the digests are those that coreutils gives, through links and without a downloader's records", async (t) => {
  const folders = copyOf(t);
  const [shard] = shardsOf(folders.base);
  renameSync(shard, join(folders.base, '../blob'));
  symlinkSync('../blob', shard);
  for (const name of ['.cache/lock', 'a/template', 'a.json', 'Z é']) {
    mkdirSync(join(folders.base, name, '..'), { recursive: true });
    writeFileSync(join(folders.base, name), name);
  }

  const audit = await auditMerge(folders);

  for (const [role, cwd] of Object.entries(folders)) {
    t.is(`${audit[`${role}_sha256`]}  -\n`, execFileSync('sh', ['-c', COREUTILS], { cwd, encoding: 'utf8' }));
  }
});

test('a file that transformers does not read fails nothing, and is listed', async (t) => {
  const folders = copyOf(t);
  writeTensors(join(folders.merged, 'old.safetensors'), readTensors(shardsOf(folders.base)[0]));
  writeFileSync(join(folders.base, 'consolidated.safetensors'), 'version https://git-lfs');

  t.like(await auditMerge(folders), {
    status: 'passed',
    ...EXPECTED.plain.figures,
    ignored_files: ['base/consolidated.safetensors', 'merged/old.safetensors'],
  });
});

test('a folder that changes during the audit gets no digest', async (t) => {
  const folders = copyOf(t);

  const auditing = auditMerge(folders);
  appendFileSync(shardsOf(folders.merged)[0], 'x');

  await refuses(t, () => auditing, /merged changed during the audit/, 'unestablished');
});

test('tensors larger than a chunk are compared to their last element', async (t) => {
  const [rows, cols] = [700, 500];
  const bf16 = (shape, valueAt) => {
    const floats = Float32Array.from({ length: shape[0] * shape[1] }, (_, at) =>
      valueAt(Math.floor(at / shape[1]), at % shape[1]),
    );
    return { dtype: 'BF16', shape, data: Buffer.from(floats.buffer).filter((_, index) => index % 4 >= 2) };
  };
  const model = (valueAt) => [
    ['counts', { dtype: 'I64', shape: [70_000], data: Buffer.alloc(560_000, 0xff) }],
    ['layer.weight', bf16([rows, cols], valueAt)],
  ];
  const folders = { base: scratchFolder(t), merged: scratchFolder(t), adapter: scratchFolder(t) };
  // Whole numbers below 256 are exact in BF16.
  unshard(
    folders.base,
    model((row, col) => (row + col) % 50),
  );
  unshard(
    folders.merged,
    model((row, col) => ((row + col) % 50) + 3 * (row % 7) * (col % 5)),
  );
  writeFileSync(
    join(folders.adapter, 'adapter_config.json'),
    '{"peft_type": "LORA", "r": 1, "lora_alpha": 3}',
  );
  writeTensors(join(folders.adapter, 'adapter_model.safetensors'), [
    ['base_model.model.layer.lora_A.weight', bf16([1, cols], (_, col) => col % 5)],
    ['base_model.model.layer.lora_B.weight', bf16([rows, 1], (row) => row % 7)],
  ]);
  const spoilEnd = (name) => editTensor(folders.merged, name, ({ data }) => (data[data.length - 2] ^= 0x10));

  t.like(await auditMerge(folders), {
    changed_target_elements: 600 * 400,
    max_abs_saved_delta: 72,
    max_abs_merge_error: 0,
  });
  spoilEnd('layer.weight');
  t.regex(
    (await auditMerge(folders)).message,
    /^layer\.weight at \[699, 499\] is 112, but base \+ 3 x B x A is 120;/,
  );
  spoilEnd('counts');
  t.like(await auditMerge(folders), { check: 'non_target_changed', tensor: 'counts' });
});
