import { mkdirSync, readdirSync, readFileSync, readlinkSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import ava from 'ava';
import { proxyFor } from '../../../../dist/platform/proxy.js';
import { locateSource } from '../../../../dist/recipes/campaign/distill/source.js';
import { locateModel } from '../../../../dist/recipes/campaign/model/hub.js';
import { refuses } from '../../../formats/helpers.js';
import { COMMIT, filesIn, sendRange, serve, sha256, startHub, startProxy } from './mock-hub.js';

// The hub's address and cache come from this process's environment.
const test = ava.serial;
const NEWER = 'd1'.repeat(20);
const FILES = {
  ...filesIn(fileURLToPath(new URL('../fixtures/qwen2', import.meta.url))),
  'tokenizer.json': Buffer.from('{}'),
  'chat_template.jinja': Buffer.from('{{ messages }}'),
  'additional_chat_templates/tool_use.jinja': Buffer.from('{{ tools }}'),
  'pytorch_model.bin': Buffer.from('not wanted'),
};
const SHARD = Object.keys(FILES).find((name) => name.endsWith('.safetensors'));
const NOT_FETCHED = /acme\/tiny could not be fetched from http:\/\/127\.0\.0\.1/;

/** Points this process at a new hub, and collects what it prints in `hub.notes`. */
async function useHub(t, files = FILES) {
  const hub = await startHub(t, files);
  const [before, { error }] = [{ ...process.env }, console];
  Object.assign(process.env, hub.variables);
  hub.notes = [];
  console.error = (line) => hub.notes.push(line);
  t.teardown(() => {
    console.error = error;
    for (const name of Object.keys(process.env)) delete process.env[name];
    Object.assign(process.env, before);
  });
  return hub;
}

const locate = (name = 'acme/tiny') => locateModel(name, () => {});
const shardIn = (folder) => readFileSync(join(folder, SHARD));
const shardRanges = (hub) =>
  hub.requests.filter(({ url }) => url.endsWith(SHARD)).map(({ headers }) => headers.range);
const unavailable = (_, response) => response.writeHead(503, { 'retry-after': '0' }).end();

/** Answers the next requests for the shard with these functions, and later ones properly. */
function spoilShard(hub, ...replies) {
  hub.send = (request, response, bytes, name) =>
    ((name === SHARD && replies.shift()) || sendRange)(request, response, bytes);
}

/** Sends 100 bytes of what was asked for, and closes the connection. */
function cut(request, response, bytes) {
  const start = Number(/\d+/.exec(request.headers.range ?? '0')[0]);
  response.writeHead(start > 0 ? 206 : 200, { 'content-length': bytes.length - start });
  response.write(bytes.subarray(start, start + 100), () => response.socket.end());
}

test('a model is fetched into the standard cache, and then needs no network', async (t) => {
  const hub = await useHub(t);

  const folder = await locate();
  hub.stop();

  t.is(folder, join(hub.cache, 'models--acme--tiny', 'snapshots', COMMIT));
  t.is(readFileSync(join(folder, '../../refs/main'), 'utf8'), COMMIT);
  t.is(readlinkSync(join(folder, SHARD)), `../../blobs/${sha256(FILES[SHARD])}`);
  const wanted = Object.keys(FILES).filter((name) => name !== 'pytorch_model.bin');
  t.deepEqual(hub.sent.sort(), wanted.sort());
  for (const name of wanted) t.deepEqual(readFileSync(join(folder, name)), FILES[name]);
  t.is(await locate(), folder);
  t.deepEqual(readdirSync(join(folder, '../../.no_exist', COMMIT)).sort(), [
    'adapter_config.json',
    'tokenizer_config.json',
  ]);
  t.deepEqual(hub.notes, []);
});

test('a branch is followed when it moves, a commit stays, and each revision is kept for offline use', async (t) => {
  const hub = await useHub(t);
  const commitOf = async (name) => basename(await locate(name));
  hub.commits[NEWER] = { ...FILES, 'chat_template.jinja': Buffer.from('mended') };
  hub.refs['refs/pr/1'] = NEWER;
  await locate();

  hub.refs.main = NEWER;
  hub.send = unavailable;
  t.is(await commitOf(), COMMIT);
  t.regex(hub.notes.at(-1), /using the cached acme\/tiny@c0c0.*main has moved on: .*503/);
  Object.assign(hub, { send: sendRange, sent: [] });
  t.deepEqual([await commitOf(), await commitOf('acme/tiny@refs/pr/1')], [NEWER, NEWER]);
  t.deepEqual(hub.sent, ['chat_template.jinja']);
  for (const revision of ['v9', 'e'.repeat(40)])
    await refuses(t, () => locate(`acme/tiny@${revision}`), /has no branch, tag or commit (v9|e+);/);
  for (const name of ['acme/tiny@', 'acme/tiny@../../x', 'acme/tiny@a/../b'])
    await refuses(t, () => locate(name), /is not a model folder; .* OWNER\/NAME@REVISION/);

  hub.requests.length = 0;
  t.is(await commitOf(`acme/tiny@${COMMIT}`), COMMIT);
  process.env.HF_HUB_OFFLINE = '1';
  t.is(await commitOf('acme/tiny@refs/pr/1'), NEWER);
  t.is(hub.requests.length, 0);
});

test('a model that was cached without its tokenizer config gets it, or is used as it is', async (t) => {
  const extras = ['tokenizer_config.json', 'chat_template.jinja'];
  const hub = await useHub(t, { ...FILES, [extras[0]]: Buffer.from('{"eos_token": "."}') });
  const folder = await locate();
  const forget = () => extras.forEach((name) => rmSync(join(folder, name), { force: true }));
  const found = () => extras.filter((name) => readdirSync(folder).includes(name));

  forget();
  t.is(await locate(`acme/tiny@${COMMIT}`), folder);
  t.deepEqual([found(), hub.notes], [extras, []]);

  forget();
  hub.stop();
  t.is(await locate(), folder);
  t.regex(
    hub.notes.join(),
    /acme\/tiny is cached without tokenizer_config\.json, which could not be fetched/,
  );
  process.env.HF_HUB_OFFLINE = '1';
  await locate();
  t.is(hub.notes.length, 1);
});

test("the stored token opens a gated model, and no redirect carries it off the hub's origin", async (t) => {
  const hub = await useHub(t);
  const seenElsewhere = [];
  const storage = await serve(t, (request, response) => {
    seenElsewhere.push(request.headers.authorization);
    sendRange(request, response, FILES[request.url.slice(1)]);
  });
  hub.send = (request, response, bytes, name) => {
    const { authorization } = request.headers;
    if (authorization !== 'Bearer of-a-mirror')
      return response.writeHead(authorization ? 403 : 401, { 'x-error-code': 'GatedRepo' }).end();
    if (!request.url.endsWith('?moved'))
      return response.writeHead(307, { location: `${request.url}?moved` }).end();
    return response.writeHead(302, { location: `${storage.address}/${name}` }).end();
  };
  Object.assign(process.env, { HOME: hub.home, HF_HOME: '~/$PLACE', PLACE: 'hf' });

  await refuses(
    t,
    locate,
    /acme\/tiny is a gated model; ask for access at http.*\/acme\/tiny, .*hf auth login/,
  );
  mkdirSync(join(hub.home, 'hf'), { recursive: true });
  writeFileSync(join(hub.home, 'hf/token'), 'of-a-mirror\r\n');
  process.env.HF_TOKEN = 'another';
  await refuses(t, locate, /is a gated model, and the token in HF_TOKEN has no access/);
  Object.assign(process.env, { HF_TOKEN: '', HF_HUB_DISABLE_IMPLICIT_TOKEN: '1' });
  await refuses(t, locate, /is a gated model; ask/);
  process.env.HF_HUB_DISABLE_IMPLICIT_TOKEN = '';
  const expired = { 'x-error-message': 'Invalid credentials in Authorization header' };
  hub.intercept = (_, response) => response.writeHead(401, expired).end();
  await refuses(t, locate, /does not accept the token in \/.*\/hf\/token/);
  hub.intercept = () => {};

  const folder = await locate();

  t.is(folder, join(hub.home, 'hf/hub/models--acme--tiny/snapshots', COMMIT));
  t.deepEqual(shardIn(folder), FILES[SHARD]);
  t.deepEqual([...new Set(seenElsewhere)], [undefined]);
});

test('a rate limit and server errors are waited out, but not for ever', async (t) => {
  const hub = await useHub(t);
  hub.intercept = (_, response) => response.writeHead(429, { ratelimit: '"api";r=0;t=9000' }).end();
  await refuses(t, locate, /HTTP status 429\); wait and repeat/, 'unestablished');
  hub.intercept = unavailable;
  await refuses(t, locate, /HTTP status 503\); check the network/, 'unestablished');
  t.is(hub.requests.length, 1 + 6);

  const statuses = [429, 500, 502, 504, 408];
  const failed = new Set();
  hub.intercept = ({ url }, response) =>
    !failed.has(url) && response.writeHead(statuses[failed.add(url).size % 5], { 'retry-after': '0' }).end();

  t.deepEqual(shardIn(await locate()), FILES[SHARD]);
});

test('a download goes on from where it was cut, as often as it advances, and in the next command', async (t) => {
  const hub = await useHub(t);
  spoilShard(hub, ...Array(7).fill(cut), ...Array(6).fill(unavailable));
  await refuses(t, locate, NOT_FETCHED, 'unestablished');
  const blob = join(hub.cache, 'models--acme--tiny/blobs', sha256(FILES[SHARD]));
  t.is(statSync(`${blob}.incomplete`).size, 700);
  t.deepEqual(shardRanges(hub).slice(0, 3), [undefined, 'bytes=100-', 'bytes=200-']);

  Object.assign(hub, { send: sendRange, requests: [], sent: [] });

  t.deepEqual(shardIn(await locate()), FILES[SHARD]);
  t.deepEqual(shardRanges(hub), ['bytes=700-']);
  t.true(hub.sent.every((name) => name.endsWith('.safetensors')));
});

test('a server that falls silent is asked again, and one that ignores the range is read from the start', async (t) => {
  const hub = await useHub(t);
  process.env.HF_HUB_DOWNLOAD_TIMEOUT = '0.5';
  spoilShard(
    hub,
    (_, response, bytes) => response.write(bytes.subarray(0, 100)),
    (_, response, bytes) => response.end(bytes),
  );

  t.deepEqual(shardIn(await locate()), FILES[SHARD]);
  t.regex(hub.notes.join(), /safetensors: no answer for 0\.5 s; trying again/);

  process.env.HF_HUB_ETAG_TIMEOUT = '0.01';
  hub.intercept = () => true;
  t.is(basename(await locate()), COMMIT);
  t.regex(hub.notes.at(-1), /using the cached acme\/tiny, since the hub gave no answer/);
});

test('damaged bytes are never kept, whether they arrive or were left by an earlier command', async (t) => {
  const hub = await useHub(t);
  const blobs = join(hub.cache, 'models--acme--tiny/blobs');
  for (const spoil of [
    (bytes) => Buffer.from(bytes).fill(0, 20, 21),
    (bytes) => Buffer.concat([bytes, bytes]),
  ]) {
    spoilShard(hub, (_, response, bytes) => response.end(spoil(bytes)));
    await refuses(t, locate, /could not be fetched .*safetensors arrived damaged/, 'unestablished');
    t.false(readdirSync(blobs).some((name) => name.startsWith(sha256(FILES[SHARD]))));
  }

  writeFileSync(join(blobs, `${sha256(FILES[SHARD])}.incomplete`), Buffer.alloc(50));

  t.deepEqual(shardIn(await locate()), FILES[SHARD]);
});

test('two commands that want one model fetch each file once', async (t) => {
  const hub = await useHub(t);

  const [first, second] = await Promise.all([locate(), locate()]);

  t.is(first, second);
  t.deepEqual(shardIn(first), FILES[SHARD]);
  t.deepEqual(hub.sent, [...new Set(hub.sent)]);
});

test('the proxy variables are obeyed, and an error names the proxy but not its password', async (t) => {
  const hub = await useHub(t);
  const proxy = await startProxy(t, hub);
  process.env.HTTP_PROXY = `http://me:wrong@${proxy.host}`;
  await refuses(
    t,
    locate,
    /through the proxy 127\.0\.0\.1:\d+ \(the proxy answered .* 407\)/,
    'unestablished',
  );
  process.env.HTTP_PROXY = `socks5://${proxy.host}`;
  await refuses(t, locate, /^HTTP_PROXY does not name an HTTP proxy, and SOCKS is not supported/);

  process.env.http_proxy = `me:p%40ss@${proxy.host}`;
  t.deepEqual(shardIn(await locate()), FILES[SHARD]);
  t.is(proxy.seen.length, 1 + hub.requests.length);

  process.env.ALL_PROXY = proxy.host;
  process.env.NO_PROXY = 'corp.example, .lab.example,other.example:8443,::1';
  const isDirect = (host) => proxyFor(new URL(`https://${host}`)) === undefined;
  const direct = ['corp.example', 'hf.corp.example', 'a.lab.example', 'other.example:8443', '[::1]'];
  t.deepEqual([...direct, 'megacorp.example', 'other.example'].filter(isDirect), direct);
});

test('an unsupported model is refused before its weights are fetched', async (t) => {
  const hub = await useHub(t, { ...FILES, 'config.json': Buffer.from('{"model_type": "gpt2"}') });

  await refuses(t, locate, /model_type is .*, which is not supported/);

  t.deepEqual(hub.sent, ['config.json']);
});

test('so is a repository with an adapter, which transformers would apply', async (t) => {
  const hub = await useHub(t, { ...FILES, 'adapter_config.json': Buffer.from('{}') });

  await refuses(t, locate, /acme\/tiny has adapter_config\.json/);

  t.deepEqual(hub.sent, []);
});

test('and one whose base weights were cached alone, except by the campaign that began with them', async (t) => {
  const hub = await useHub(t, { ...FILES, 'tokenizer_config.json': Buffer.from('{}') });
  const folder = await locate();
  // Release 0.1.0 left the same files, and no marker.
  rmSync(join(folder, '../../.no_exist'), { recursive: true, force: true });
  hub.commits[COMMIT]['adapter_config.json'] = Buffer.from('{}');
  const paths = {
    corpus: 'a.txt',
    evaluation_corpus: 'b.txt',
    checkpoint_dir: 'c',
    report: 'd.json',
    artifact: 'e.gguf',
  };
  const campaign = {
    ...paths,
    model_dir: folder,
    teacher: 'live',
    seq_len: 8,
    steps: 1,
    checkpoint_every: 1,
  };
  writeFileSync(join(hub.home, 'campaign.json'), JSON.stringify(campaign));
  const refusesAdapter = (name) => refuses(t, () => locate(name), /acme\/tiny has adapter_config\.json/);

  await refusesAdapter(`acme/tiny@${COMMIT}`);
  await refusesAdapter();
  t.is(await locateSource('acme/tiny', hub.home, () => {}), folder);
  hub.stop();
  await refusesAdapter();
  process.env.HF_HUB_OFFLINE = '1';
  await refusesAdapter();
});

test('an unknown name, a missing folder, a login page, no hub and offline mode each say what to do', async (t) => {
  const hub = await useHub(t);

  await refuses(t, () => locate('acme/absent'), /acme\/absent is not a folder, and .* 401 .* HF_TOKEN/);
  await refuses(t, () => locate('./acme/tiny'), /is not a model folder/);
  hub.intercept = (_, response) => response.end('<html>');
  await refuses(t, locate, /a login page may be in the way/, 'unestablished');
  hub.stop();
  await refuses(t, locate, /ECONNREFUSED.*check the network/, 'unestablished');
  process.env.HF_HUB_OFFLINE = '1';
  await refuses(t, locate, /unset HF_HUB_OFFLINE/);

  t.deepEqual([hub.sent, hub.notes], [[], []]);
});
