import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync, readlinkSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import ava from 'ava';
import { locateModel } from '../../../../dist/recipes/campaign/model/hub.js';
import { refuses, scratchFolder } from '../../../formats/helpers.js';

// The hub's address and cache come from this process's environment.
const test = ava.serial;
const COMMIT = 'c0'.repeat(20);
const SHARDED = fileURLToPath(new URL('../fixtures/qwen2', import.meta.url));
const FILES = {
  ...Object.fromEntries(readdirSync(SHARDED).map((name) => [name, readFileSync(join(SHARDED, name))])),
  'tokenizer.json': Buffer.from('{}'),
  'chat_template.jinja': Buffer.from('{{ messages }}'),
  'pytorch_model.bin': Buffer.from('not wanted'),
};
const FIRST_SHARD = Object.keys(FILES).find((name) => name.endsWith('.safetensors'));
const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');

function listing(files) {
  return Object.entries(files).map(([path, bytes]) => ({
    type: 'file',
    path,
    size: bytes.length,
    oid: createHash('sha1').update(`blob ${bytes.length}\0`).update(bytes).digest('hex'),
    lfs: path.endsWith('.safetensors') ? { oid: sha256(bytes) } : undefined,
  }));
}

/** Serves `acme/tiny` on loopback. `hub.send` may be replaced, to spoil a download. */
async function startHub(t, files = FILES) {
  const hub = { sent: [], cache: scratchFolder(t), send: (response, bytes) => response.end(bytes) };
  const server = createServer((request, response) => {
    const { pathname } = new URL(request.url, 'http://127.0.0.1');
    const [, name] = pathname.split(`/acme/tiny/resolve/${COMMIT}/`);
    if (pathname === '/api/models/acme/tiny/revision/main')
      return response.end(JSON.stringify({ sha: COMMIT }));
    if (pathname === `/api/models/acme/tiny/tree/${COMMIT}`)
      return response.end(JSON.stringify(listing(files)));
    if (!files[name]) return response.writeHead(404).end();
    hub.sent.push(name);
    return hub.send(response, files[name], name);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  hub.stop = () => server.close().closeAllConnections();
  t.teardown(hub.stop);
  const endpoint = `http://127.0.0.1:${server.address().port}`;
  Object.assign(process.env, {
    HF_ENDPOINT: endpoint,
    HF_HUB_CACHE: hub.cache,
    HF_TOKEN: '',
    HF_HUB_OFFLINE: '',
  });
  return hub;
}

const locate = (name = 'acme/tiny') => locateModel(name, () => {});

test('a model is fetched into the standard cache, and then needs no network', async (t) => {
  const hub = await startHub(t);

  const folder = await locate();
  hub.stop();

  t.is(folder, join(hub.cache, 'models--acme--tiny', 'snapshots', COMMIT));
  t.is(readFileSync(join(folder, '../../refs/main'), 'utf8'), COMMIT);
  t.is(readlinkSync(join(folder, FIRST_SHARD)), `../../blobs/${sha256(FILES[FIRST_SHARD])}`);
  const wanted = Object.keys(FILES).filter((name) => name !== 'pytorch_model.bin');
  t.deepEqual(hub.sent.sort(), wanted.sort());
  for (const name of wanted) t.deepEqual(readFileSync(join(folder, name)), FILES[name]);
  t.is(await locate(), folder);
  t.deepEqual(readdirSync(join(folder, '../../.no_exist', COMMIT)), ['tokenizer_config.json']);
});

test('under a limit on address space a model is fetched too, with progress, and a refusal keeps its kind', async (t) => {
  const hub = await startHub(t);
  const script = `const { locateModel } = await import('${import.meta.resolve('../../../../dist/recipes/campaign/model/hub.js')}');
    const files = new Set();
    const folder = await locateModel('acme/tiny', (file) => files.add(file));
    const { kind } = await locateModel('acme/absent', () => {}).catch((error) => error);
    console.log(JSON.stringify({ folder, files: [...files].sort(), kind }));`;
  const words = [`--as=${4 * 2 ** 30}`, process.execPath, '--input-type=module', '-e', script];

  const { folder, files, kind } = JSON.parse((await promisify(execFile)('prlimit', words)).stdout);

  t.deepEqual(readFileSync(join(folder, FIRST_SHARD)), FILES[FIRST_SHARD]);
  t.deepEqual([files, kind], [hub.sent.sort(), 'input']);
});

test('a model that was cached without its tokenizer config gets it, or is used as it is', async (t) => {
  const extras = ['tokenizer_config.json', 'chat_template.jinja'];
  const hub = await startHub(t, { ...FILES, [extras[0]]: Buffer.from('{"eos_token": "."}') });
  const folder = await locate();
  const forget = () => extras.forEach((name) => rmSync(join(folder, name), { force: true }));
  const found = () => extras.filter((name) => readdirSync(folder).includes(name));
  const [warnings, { error }] = [[], console];
  console.error = (line) => warnings.push(line);
  t.teardown(() => (console.error = error));

  forget();
  t.is(await locate(), folder);
  t.deepEqual([found(), warnings], [extras, []]);

  forget();
  hub.stop();
  t.is(await locate(), folder);
  t.regex(warnings.join(), /acme\/tiny is cached without tokenizer_config\.json, which could not be fetched/);
  process.env.HF_HUB_OFFLINE = '1';
  await locate();
  t.is(warnings.length, 1);
});

for (const [what, spoil] of [
  ['damaged', (response, bytes) => response.end(Buffer.from(bytes).fill(0, 20, 21))],
  ['cut off', (response, bytes) => response.write(bytes.subarray(0, 99), () => response.destroy())],
  ['refused', (response) => response.writeHead(500).end()],
]) {
  test(`a download that is ${what} is not kept, and the next try fetches only what is missing`, async (t) => {
    const hub = await startHub(t);
    const { send } = hub;
    hub.send = (response, bytes, name) => (name === FIRST_SHARD ? spoil : send)(response, bytes);
    await refuses(t, locate, /acme\/tiny could not be fetched from http:\/\/127\.0\.0\.1/, 'unestablished');

    Object.assign(hub, { send, sent: [] });
    const folder = await locate();

    t.deepEqual(readFileSync(join(folder, FIRST_SHARD)), FILES[FIRST_SHARD]);
    t.true(hub.sent.every((name) => name.endsWith('.safetensors')));
  });
}

test('an unsupported model is refused before its weights are fetched', async (t) => {
  const hub = await startHub(t, { ...FILES, 'config.json': Buffer.from('{"model_type": "gpt2"}') });

  await refuses(t, locate, /model_type must be/);

  t.deepEqual(hub.sent, ['config.json']);
});

test('an unknown name, a missing folder and offline mode each say what to do', async (t) => {
  const hub = await startHub(t);

  await refuses(
    t,
    () => locate('acme/absent'),
    /acme\/absent is not a folder, and .* answers 404 .* HF_TOKEN/,
  );
  await refuses(t, () => locate('./acme/tiny'), /is not a model folder/);
  process.env.HF_HUB_OFFLINE = '1';
  await refuses(t, locate, /unset HF_HUB_OFFLINE/);

  t.deepEqual(hub.sent, []);
});
