// Copies of the merges that scripts/make_merge_fixtures.py made with PEFT, and ways to spoil them.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder } from '../../../formats/helpers.js';

export const FIXTURES = join(import.meta.dirname, 'fixtures');
export const EXPECTED = JSON.parse(readFileSync(join(FIXTURES, 'expected.json'), 'utf8'));

export function foldersOf(name) {
  const base = join(FIXTURES, EXPECTED[name]?.base ?? 'qwen2');
  return { base, merged: join(FIXTURES, name, 'merged'), adapter: join(FIXTURES, name, 'adapter') };
}

export function copyOf(t, name = 'plain') {
  const root = scratchFolder(t);
  const copies = Object.entries(foldersOf(name)).map(([role, folder]) => {
    cpSync(folder, join(root, role), { recursive: true });
    return [role, join(root, role)];
  });
  return Object.fromEntries(copies);
}

export function shardsOf(folder) {
  return readdirSync(folder)
    .filter((name) => name.endsWith('.safetensors'))
    .map((name) => join(folder, name));
}

/** `[name, {dtype, shape, data}]` for each tensor. */
export function readTensors(path) {
  const bytes = readFileSync(path);
  const start = 8 + Number(bytes.readBigUInt64LE());
  return Object.entries(JSON.parse(bytes.toString('utf8', 8, start)))
    .filter(([name]) => name !== '__metadata__')
    .map(([name, { dtype, shape, data_offsets: range }]) => [
      name,
      { dtype, shape, data: bytes.subarray(start + range[0], start + range[1]) },
    ]);
}

/** Writes a list of tensors, in which a name may appear twice. */
export function writeTensors(path, tensors) {
  let end = 0;
  const members = tensors.map(([name, { dtype, shape, data }]) => {
    return `"${name}":${JSON.stringify({ dtype, shape, data_offsets: [end, (end += data.length)] })}`;
  });
  const header = Buffer.from(`{${members.join()}}`);
  const length = Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer);
  writeFileSync(path, Buffer.concat([length, header, ...tensors.map(([, { data }]) => data)]));
}

/** `change` gets the tensor, and returns the list of `[name, tensor]` that takes its place. */
export function replaceTensor(folder, name, change) {
  for (const path of shardsOf(folder)) {
    const tensors = readTensors(path).flatMap((entry) => (entry[0] === name ? change(entry[1]) : [entry]));
    writeTensors(path, tensors);
  }
}

export function editTensor(folder, name, edit) {
  replaceTensor(folder, name, (tensor) => {
    edit(tensor);
    return [[name, tensor]];
  });
}

/** Puts all of a model in one file, with no index. */
export function unshard(folder, tensors = shardsOf(folder).flatMap(readTensors)) {
  for (const name of readdirSync(folder)) rmSync(join(folder, name));
  writeTensors(join(folder, 'model.safetensors'), tensors);
}

export function editJson(path, change) {
  writeFileSync(path, JSON.stringify(change(JSON.parse(readFileSync(path, 'utf8')))));
}

export function configure({ adapter }, changes) {
  editJson(join(adapter, 'adapter_config.json'), (config) => ({ ...config, ...changes }));
}
