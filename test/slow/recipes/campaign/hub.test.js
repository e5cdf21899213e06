import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { CampaignFolder } from '../../../recipes/campaign/campaign-folder.js';
import { COMMIT, filesIn, startHub, startProxy } from '../../../recipes/campaign/model/mock-hub.js';
import { TEACHER, TEXT } from '../../../recipes/campaign/tiny-example.js';

const NEWER = 'd1'.repeat(20);
const TOKEN = 'stored-by-hf-auth-login';

function makeCertificate(box) {
  const subject = ['-subj', '/CN=hub', '-addext', 'subjectAltName=IP:127.0.0.1'];
  const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', 'key.pem'];
  execFileSync('openssl', ['req', '-x509', ...key, ...subject, '-out', 'cert.pem'], {
    cwd: box.work,
    stdio: 'pipe',
  });
  return { key: box.read('key.pem'), cert: box.read('cert.pem') };
}

test('a private model comes through a proxy under `ulimit -v`, on Node 22 too', async (t) => {
  const box = new CampaignFolder(t);
  const hub = await startHub(t, filesIn(TEACHER), makeCertificate(box));
  const proxy = await startProxy(t, hub);
  writeFileSync(join(hub.home, 'token'), TOKEN);
  const script = `
    const { removeCostlyWasm } = await import('${import.meta.resolve('../../../../dist/platform/address-space.js')}');
    removeCostlyWasm();
    const { locateModel } = await import('${import.meta.resolve('../../../../dist/recipes/campaign/model/hub.js')}');
    console.log(await locateModel('acme/tiny', () => {}).catch(({ message }) => message));`;
  const words = [`--as=${4 * 2 ** 30}`, 'node-22', '--input-type=module', '-e', script];
  const locate = async (login, more) => {
    const env = { ...hub.variables, HTTPS_PROXY: `http://${login}@${proxy.host}`, ...more };
    return (await box.spawn('prlimit', words, { env }).done).stdout;
  };

  t.regex(await locate('me:wrong'), /through the proxy 127\.0\.0\.1:\d+ \(the proxy answered .* 403\)/);
  t.regex(await locate('me:p%40ss'), /self-signed certificate.* NODE_EXTRA_CA_CERTS/);
  const folder = await locate('me:p%40ss', { NODE_EXTRA_CA_CERTS: box.path('cert.pem') });

  t.deepEqual(filesIn(folder.trim()), filesIn(TEACHER));
  t.true(hub.requests.every(({ headers }) => headers.authorization === `Bearer ${TOKEN}`));
  t.true(proxy.seen.every(({ method, headers }) => method === 'CONNECT' && !headers.authorization));
});

test('`distill` records the commit but not the token, and keeps that commit when the branch moves', async (t) => {
  const box = new CampaignFolder(t);
  const hub = await startHub(t, filesIn(TEACHER));
  hub.refs.v1 = COMMIT;
  writeFileSync(join(hub.home, 'token'), TOKEN);
  const flags = ['--text', TEXT, '--steps', '2', '--planes', '1', '--held-out-tokens', '64', '--json'];
  const distill = (model) => box.start(['distill', model, ...flags], { env: hub.variables }).done;

  const first = await distill('acme/tiny@v1');

  t.is(JSON.parse(first.stdout).artifact.path, box.path('tiny-ternary/model.gguf'), first.stderr);
  const prepared = box.events('stage.record').find(({ data }) => data.kind === 'prepared');
  t.deepEqual(prepared.data.data.hub_model, { name: 'acme/tiny', commit: COMMIT });
  const written = [box.home, box.work]
    .flatMap((folder) => readdirSync(folder, { recursive: true }).map((name) => join(folder, name)))
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
  t.true(written.some((path) => path.endsWith('ledger.db')));
  t.deepEqual(
    written.filter((path) => readFileSync(path).includes(TOKEN)),
    [],
  );

  hub.commits[NEWER] = hub.commits[COMMIT];
  hub.refs.main = NEWER;
  t.is((await distill('acme/tiny')).stdout, first.stdout);
  box.failed(await distill('acme/tiny@main'), 2, /is commit d1d1.* name acme\/tiny@c0c0\w+ to resume it/);
});
