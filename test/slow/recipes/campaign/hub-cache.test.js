import { mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import {
  CampaignFolder,
  familyCampaign,
  FIXTURES,
  STOCK,
} from '../../../recipes/campaign/campaign-folder.js';

const asJson = (value) => JSON.stringify(value, null, 2);
const fromWindows = (value) => Buffer.from(`\ufeff${asJson(value).replaceAll('\n', '\r\n')}`, 'utf16le');

test("a campaign on links into the hub's cache, with odd names and encodings, makes the clean one's artifact", async (t) => {
  const settings = { teacher_cache: undefined, teacher: 'live', steps: 2 };
  const clean = await familyCampaign(t, 'qwen2', settings);
  const odd = new CampaignFolder(t);
  const snapshot = 'hub cache/models--org--modèle/snapshots/0123';
  mkdirSync(odd.path(snapshot), { recursive: true });
  readdirSync(join(FIXTURES, 'qwen2')).forEach((name, blob) => {
    odd.write(`${snapshot}/../../blobs/${blob}`, readFileSync(join(FIXTURES, 'qwen2', name)));
    symlinkSync(`../../blobs/${blob}`, odd.path(snapshot, name));
  });
  symlinkSync(snapshot, odd.path('mon modèle'));
  odd.write('mes données.txt', fromWindows(STOCK.training));
  odd.write('held-out.json', `\ufeff${asJson(STOCK.held_out)}`);
  const config = {
    ...clean.config,
    model_dir: 'mon modèle',
    corpus: 'mes données.txt',
    checkpoint_dir: 'étapes 1',
  };
  odd.write('campaign.json', fromWindows(config));

  await Promise.all([clean.complete(), odd.complete()]);

  // A plan's fingerprint covers the very bytes of its corpora.
  const [made, expected] = [odd, clean].map((box) =>
    readFileSync(box.path('model.gguf'), 'latin1').replace(box.report().plan_fingerprint, ''),
  );
  t.true(made === expected);
  t.like(await odd.json('verify'), { ok: true });
});
