// Each test spoils one thing in a merge that PEFT made.
import { rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { auditMerge } from '../../../../dist/recipes/experiment/merge-audit/audit.js';
import { refuses } from '../../../formats/helpers.js';
import {
  configure,
  copyOf,
  editJson,
  editTensor,
  foldersOf,
  readTensors,
  replaceTensor,
  shardsOf,
  unshard,
  writeTensors,
} from './merge-folders.js';

const MODULE = 'model.layers.1.self_attn.q_proj';
const TARGET = `${MODULE}.weight`;
const [A, B] = ['A', 'B'].map((side) => `base_model.model.${MODULE}.lora_${side}.weight`);
const NORM = 'model.norm.weight';
const ANY_TARGET = /^model\.layers\.\d\.\w+\.\w+_proj\.weight$/;
const INDEX = 'model.safetensors.index.json';
const [BF16_NAN, BF16_INFINITY] = [0x7fc0, 0x7f80];

const edit = (role, name, change) => (folders) => editTensor(folders[role], name, change);
const setLast =
  (bits) =>
  ({ data }) =>
    data.writeUInt16LE(bits, data.length - 2);
const drop = (role, name) => (folders) => replaceTensor(folders[role], name, () => []);
const twice = (role, name) => (folders) =>
  replaceTensor(folders[role], name, (tensor) => [
    [name, tensor],
    [name, tensor],
  ]);
const inTurn =
  (...changes) =>
  (folders) =>
    changes.forEach((change) => change(folders));
const whole = (role) => (folders) => unshard(folders[role]);
const withConfig = (changes) => (folders) => configure(folders, changes);
const strayFile =
  (name) =>
  ({ merged }) =>
    writeTensors(join(merged, 'old.safetensors'), [
      [name, { dtype: 'BF16', shape: [12], data: Buffer.alloc(24) }],
    ]);
const tensorOf = (folder, name) => new Map(shardsOf(folder).flatMap(readTensors)).get(name);

function widenToF32(tensor) {
  const data = Buffer.alloc(2 * tensor.data.length);
  for (let at = 0; at < tensor.data.length; at += 2) tensor.data.copy(data, 2 * at + 2, at, at + 2);
  Object.assign(tensor, { dtype: 'F32', data });
}

for (const [what, spoil, check, tensor, fixture] of [
  ['the weights of the base', (folders) => (folders.merged = folders.base), 'wrong_update', ANY_TARGET],
  [
    'the weights of the base, and a faint adapter',
    (folders) => (folders.merged = folders.base),
    'wrong_update',
    ANY_TARGET,
    'faint',
  ],
  ['updates that all vanished in BF16', () => {}, 'no_update', ANY_TARGET, 'vanished'],
  [
    'one target left out',
    ({ base, merged }) => replaceTensor(merged, TARGET, () => [[TARGET, tensorOf(base, TARGET)]]),
    'wrong_update',
    TARGET,
  ],
  [
    'one weight of a target negated',
    edit('merged', TARGET, ({ data }) => (data[1] ^= 0x80)),
    'wrong_update',
    TARGET,
  ],
  [
    'another adapter',
    (folders) => (folders.adapter = foldersOf('safe-merge').adapter),
    'wrong_update',
    ANY_TARGET,
  ],
  ['half the scale', withConfig({ lora_alpha: 28 }), 'wrong_update', ANY_TARGET],
  ['a scale that is 3% off', withConfig({ lora_alpha: 14.42 }), 'wrong_update', ANY_TARGET],
  [
    'half the scale, and a faint adapter',
    withConfig({ lora_alpha: 28 }),
    'wrong_update',
    ANY_TARGET,
    'faint',
  ],
  ['rsLoRA ignored', withConfig({ use_rslora: true }), 'wrong_update', ANY_TARGET],
  [
    'an alpha pattern ignored',
    withConfig({ alpha_pattern: { '1.self_attn.q_proj': 7 } }),
    'wrong_update',
    TARGET,
  ],
  [
    'one bit of a non-target changed',
    edit('merged', NORM, ({ data }) => (data[0] ^= 1)),
    'non_target_changed',
    NORM,
  ],
  [
    'a target that the adapter lacks',
    inTurn(drop('adapter', A), drop('adapter', B)),
    'non_target_changed',
    TARGET,
  ],
  ['a NaN in a target', edit('merged', TARGET, setLast(BF16_NAN)), 'not_finite', TARGET],
  ['an infinity in a non-target', edit('merged', NORM, setLast(BF16_INFINITY)), 'not_finite', NORM],
  ["a NaN in the base's target", edit('base', TARGET, setLast(BF16_NAN)), 'not_finite', TARGET],
  [
    'the same NaN as the base',
    inTurn(edit('base', NORM, setLast(BF16_NAN)), edit('merged', NORM, setLast(BF16_NAN))),
    'not_finite',
    NORM,
  ],
  ['a NaN in A', edit('adapter', A, setLast(BF16_NAN)), 'not_finite', A],
  ['a NaN in B', edit('adapter', B, setLast(BF16_NAN)), 'not_finite', B],
  ['a tensor missing', inTurn(whole('merged'), drop('merged', NORM)), 'missing_tensor', NORM],
  ['a tensor missing from a shard', drop('merged', NORM), 'missing_tensor', NORM],
  ['a shard missing', ({ merged }) => rmSync(shardsOf(merged)[0]), 'missing_tensor', /\.(weight|bias)$/],
  ['a tensor that the base lacks', inTurn(whole('base'), drop('base', NORM)), 'missing_tensor', NORM],
  ['an A with no B', drop('adapter', B), 'missing_tensor', B],
  [
    'a tensor in two shards',
    ({ merged }) => {
      const other = shardsOf(merged).find((path) => !new Map(readTensors(path)).has(NORM));
      writeTensors(other, [...readTensors(other), [NORM, tensorOf(merged, NORM)]]);
    },
    'duplicate_tensor',
    NORM,
  ],
  [
    'its shards hidden by an older model.safetensors',
    ({ base, merged }) =>
      writeTensors(join(merged, 'model.safetensors'), shardsOf(base).flatMap(readTensors)),
    'wrong_update',
    ANY_TARGET,
  ],
  ['a tensor twice in one file', twice('merged', NORM), 'duplicate_tensor', NORM],
  ['a factor twice in the adapter', twice('adapter', A), 'duplicate_tensor', A],
  [
    'a tensor that its index omits',
    ({ merged }) =>
      editJson(join(merged, INDEX), ({ weight_map }) => ({
        weight_map: { ...weight_map, [NORM]: undefined },
      })),
    'index',
    NORM,
  ],
  [
    'a tensor that a loader would miss',
    inTurn(whole('merged'), drop('merged', NORM), strayFile(NORM)),
    'index',
    NORM,
  ],
  [
    'floats saved as whole numbers',
    edit('merged', NORM, (norm) => (norm.dtype = 'I16')),
    'shape_or_dtype',
    NORM,
  ],
  [
    'a non-target saved as F32 and changed in its last bit',
    inTurn(
      edit('merged', NORM, widenToF32),
      edit('merged', NORM, ({ data }) => (data[0] ^= 1)),
    ),
    'non_target_changed',
    NORM,
  ],
  ['another shape', edit('merged', NORM, (norm) => (norm.shape = [3, 4])), 'shape_or_dtype', NORM],
  [
    'another rank than its config gives',
    withConfig({ rank_pattern: { [MODULE]: 4 } }),
    'adapter_mismatch',
    TARGET,
  ],
  [
    "another model's adapter",
    (folders) => (folders.adapter = foldersOf('conv1d').adapter),
    'adapter_mismatch',
    /^transformer\.h\.0\./,
  ],
  [
    'factors that do not fit the target',
    edit('adapter', B, (b) => Object.assign(b, { shape: [6, 6], data: b.data.subarray(0, 144) })),
    'adapter_mismatch',
    TARGET,
  ],
]) {
  test(`a merge with ${what} fails ${check}`, async (t) => {
    const folders = copyOf(t, fixture);
    spoil(folders);

    const audit = await auditMerge(folders);

    t.like(audit, { status: 'failed', check });
    t.regex(audit.tensor, new RegExp(tensor));
    t.true(audit.message.startsWith(`${audit.tensor} `));
  });
}

const cutShort = (role) => (folders) => {
  const shard = shardsOf(folders[role]).at(-1);
  truncateSync(shard, statSync(shard).size - 1);
};
const adapterOf = (name) => (folders) => (folders.adapter = foldersOf(name).adapter);

for (const [what, spoil, message] of [
  ['a truncated shard', cutShort('merged'), /merged\/model-\d+-of-\d+\.safetensors is truncated/],
  ['a truncated base', cutShort('base'), /base\/model-\d+-of-\d+\.safetensors is truncated/],
  ['a truncated adapter', cutShort('adapter'), /adapter_model\.safetensors is truncated/],
  [
    'a tensor with too few bytes',
    edit('merged', NORM, (norm) => (norm.shape = [13])),
    /norm\.weight has 24 bytes/,
  ],
  [
    '8-bit floats',
    edit('merged', NORM, (norm) => (norm.dtype = 'F8_E4M3')),
    /norm\.weight is stored as F8_E4M3/,
  ],
  [
    'no weights',
    ({ merged }) => [...shardsOf(merged), join(merged, INDEX)].forEach((path) => rmSync(path)),
    /merged holds no \.safetensors file/,
  ],
  [
    'a file for a folder',
    (folders) => (folders.base = shardsOf(folders.base)[0]),
    /is not a folder; name the base folder/,
  ],
  [
    'a model for an adapter',
    (folders) => (folders.adapter = folders.base),
    /there is no such adapter config/,
  ],
  [
    'an adapter with no weights',
    ({ adapter }) => rmSync(shardsOf(adapter)[0]),
    /adapter_model\.safetensors is missing/,
  ],
  [
    'a config that is not JSON',
    ({ adapter }) => writeFileSync(join(adapter, 'adapter_config.json'), '{'),
    /adapter_config\.json:1: /,
  ],
  ['a base that lacks a shard', ({ base }) => rmSync(shardsOf(base)[0]), /base\/model-.* is missing/],
  ['a base with a tensor twice', twice('base', NORM), /model\.norm\.weight/],
  [
    'a quantised base',
    ({ base }) => writeFileSync(join(base, 'config.json'), '{"quantization_config": {"bits": 4}}'),
    /base has a quantization_config/,
  ],
  [
    'an adapter in the merged folder',
    ({ merged }) => writeFileSync(join(merged, 'adapter_config.json'), '{}'),
    /merged\/adapter_config\.json makes transformers apply/,
  ],
  [
    'a target of whole numbers',
    inTurn(...['base', 'merged'].map((role) => edit(role, TARGET, (target) => (target.dtype = 'I16')))),
    /the target .*q_proj\.weight is stored as I16/,
  ],
  ['DoRA', adapterOf('dora'), /use_dora is set, which the audit does not support/],
  ['modules_to_save', adapterOf('modules-to-save'), /modules_to_save is set/],
  ['LoRA on an embedding', adapterOf('embedding'), /embed_tokens\.\S+ is not supported/],
  ['another kind of adapter', withConfig({ peft_type: 'IA3' }), /peft_type must be "LORA"/],
  ['trained biases', withConfig({ bias: 'lora_only' }), /bias asks for trained biases/],
  ['PiSSA', withConfig({ init_lora_weights: 'pissa_niter_4' }), /init_lora_weights "pissa_niter_4" rewrites/],
  ['a variant of a later PEFT', withConfig({ later_config: { on: true } }), /later_config is set/],
  ['a rank of 0', withConfig({ r: 0 }), /r must be a whole number of at least 1/],
  [
    "a pattern in Python's own syntax",
    withConfig({ alpha_pattern: { '\\Amodel.*': 2 } }),
    /alpha_pattern has .* cannot read/,
  ],
  [
    'a pattern that does not compile',
    withConfig({ rank_pattern: { '(?P<q>q_proj)': 2 } }),
    /rank_pattern has .* cannot read/,
  ],
]) {
  test(`${what} is refused by name`, async (t) => {
    const folders = copyOf(t);
    spoil(folders);
    await refuses(t, () => auditMerge(folders), message);
  });
}
