// The stock `model_signing` judges the signatures, offline.
import { createPrivateKey, createPublicKey, generateKeyPairSync } from 'node:crypto';
import { appendFileSync, cpSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { verifyHome } from '../../../dist/audit/verify.js';
import { Client } from '../../../dist/index.js';
import { Home } from '../../../dist/platform/home.js';
import { signModel } from '../../../dist/proofs/model-signature.js';
import { Forger, removeFolderAnchors } from '../../audit/forgery.js';
import { first, refused } from '../../audit/history.js';
import { given, sha256 } from '../../support/plans.js';

const PLAN = {
  stages: {
    train: {
      run: `mkdir -p out/final/é out/linked out/dangling
        cd out
        echo one > final/model-1.safetensors; echo two > final/model-2.safetensors
        echo '{}' > final/é/config.json; echo lfs > final/.gitattributes
        echo weights > linked/step-9.pt; ln -s step-9.pt linked/best.pt; ln -s nowhere dangling/lost
        echo gguf > ../model.gguf`,
      outputs: ['out', 'model.gguf'],
    },
  },
};

function stockVerify(box, model, signature, key, ...flags) {
  const words = ['verify', 'key', model, '--signature', signature, '--public_key', key, ...flags];
  return box.spawn('model_signing', words).done;
}

test('model_signing accepts a signed folder or file under any name, and refuses a changed one', async (t) => {
  const box = given(t, PLAN);
  await box.json('run', 'plan.yaml');
  const sign = (path, output) => box.tritium('audit', 'sign', 'work', path, '--output', output);

  const { public_key } = await box.json(
    'audit',
    'sign',
    'work',
    'out/final/',
    '--output',
    'out/final/model.sig',
  );
  box.write('model.pem', public_key);
  box.write('out/final/README.md', '# A card\n');
  cpSync(box.path('out/final'), box.path('../theirs'), { recursive: true });
  const checkTheirs = () => stockVerify(box, '../theirs', '../theirs/model.sig', 'model.pem');

  t.is(createPublicKey(public_key).asymmetricKeyDetails.namedCurve, 'prime256v1');
  t.like(box.events('model.signed'), [{ data: { path: 'out/final', output: 'out', public_key } }]);
  t.like(await checkTheirs(), { status: 0 });
  t.like(await box.json('verify'), { runs: [{ signatures: [{ path: 'out/final', public_key }] }] });

  box.write('../theirs/model-1.safetensors', 'One\n');
  rmSync(box.path('../theirs/model-2.safetensors'));
  box.write('../theirs/model-3.safetensors', 'three\n');
  refused(t, await checkTheirs(), /Extra .*model-3.*Missing .*model-2.*mismatch for 'model-1/, 1);

  await sign(box.path('model.gguf'), 'file.sig');
  cpSync(box.path('model.gguf'), box.path('../renamed.gguf'));
  t.like(await stockVerify(box, '../renamed.gguf', 'file.sig', 'model.pem'), { status: 0 });
  box.write('out/notes.txt', 'a change outside the part that is signed');
  t.regex((await sign('out/linked', 'linked.sig')).stdout, /--allow_symlinks/);
  t.like(await stockVerify(box, 'out/linked', 'linked.sig', 'model.pem', '--allow_symlinks'), { status: 0 });

  refused(t, await sign('out/dangling', 'x.sig'), /the link lost leads to nothing that was sealed/, 2);
  refused(t, await sign('plan.yaml', 'x.sig'), /has not sealed plan.yaml; .*: out, model.gguf/, 2);
  refused(t, await sign('out/final', 'out/signature.json'), /would alter the sealed output out/, 2);
  box.write('out/final/adapter_model.bin', 'added');
  refused(t, await sign('out/final', 'x.sig'), /adapter_model.bin was added/);
  appendFileSync(box.path('model.gguf'), '!');
  refused(t, await sign('model.gguf', 'x.sig'), /model.gguf was altered/);
  t.false(box.exists('x.sig'));
  t.is(box.events('model.signed').length, 3);
});

test('a card or signature may be added to a sealed folder, but one that the run wrote must stay as it is', async (t) => {
  const written = ['model/README.md', 'model/own.sig', 'model/parts.sig/weights', 'README.md'];
  const run = `mkdir -p model/parts.sig; for name in ${written.join(' ')}; do echo own > $name; done`;
  const box = given(t, { stages: { train: { run, outputs: ['model', 'README.md'] } } });
  await box.json('run', 'plan.yaml');
  const faults = async () => (await verifyHome(new Home(box.home))).problems.map(({ kind }) => kind).join();

  for (const name of ['model/model.sig', 'model/parts.sig/README.md']) box.write(name, 'added');
  t.is(await faults(), '');
  for (const name of written) {
    box.write(name, 'changed');
    t.is(await faults(), 'altered', name);
    rmSync(box.path(name));
    t.is(await faults(), 'missing', name);
    box.write(name, 'own\n');
  }
  box.write('model/README.md.sig/adapter_config.json', '{}');
  t.is(await faults(), 'altered');
});

test("the model key follows the ledger's through a backup and a rotation, and a false signature is found", async (t) => {
  const box = given(t, PLAN);
  const { id } = await box.json('run', 'plan.yaml');
  const client = new Client({ home: box.home });
  const before = await client.signModel(id, 'model.gguf');
  t.deepEqual(await client.signModel(id, 'model.gguf'), before);
  await box.json('backup', '--output', '../backup');
  await box.json('audit', 'rotate', '--reason', 'yearly');

  const after = await client.signModel(id, 'model.gguf');

  const keyIn = async (home) =>
    (await box.start(['audit', 'key', '--model'], { env: { TRITIUM_HOME: home } }).done).stdout;
  t.not(after.public_key, before.public_key);
  t.deepEqual(
    [await keyIn(box.path('../backup')), await keyIn(box.home)],
    [before.public_key, after.public_key],
  );
  t.is(readdirSync(join(box.home, 'keys')).length, 1);
  t.is(box.events('model.signed').length, 2);

  await box.killDaemon('SIGTERM');
  removeFolderAnchors(box.work);
  const forger = new Forger(box.home);
  const pem = { format: 'pem' };
  const pair = generateKeyPairSync('ec', {
    namedCurve: 'P-256',
    publicKeyEncoding: { ...pem, type: 'spki' },
    privateKeyEncoding: { ...pem, type: 'pkcs8' },
  });
  const problemWith = async (name, contents, changes = {}) => {
    const files = [{ name, sha256: sha256(contents).slice('sha256:'.length) }];
    const manifest = { name: 'model.gguf', files, ignored: [], hasLinks: false };
    const file = signModel(manifest, { secret: createPrivateKey(pair.privateKey), pem: pair.publicKey });
    const signed = {
      signature: forger.putBlob(file),
      public_key: pair.publicKey,
      digest: after.digest,
      ...changes,
    };
    forger.resign((events) =>
      Object.assign(events.findLast(({ type }) => type === 'model.signed').data, signed),
    );
    return (await verifyHome(new Home(box.home))).problems[0]?.message;
  };
  t.is(await problemWith('.', 'gguf\n'), undefined);
  t.regex(await problemWith('.', 'other\n'), /the model signature of model.gguf gives sha256:/);
  t.regex(await problemWith('other', 'gguf\n'), /is of other files than were sealed/);
  t.regex(await problemWith('.', 'gguf\n', { public_key: after.public_key }), /not by the P-256 key/);
  const { digest } = first(forger.events(), 'evidence.recorded').data;
  t.regex(await problemWith('.', 'gguf\n', { digest }), /train sealed no such output/);
});
