// Campaigns on the teacher's own text, through the daemon, on the tiny example.
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import test from 'ava';
import { setUpCampaign } from '../../../../dist/recipes/campaign/distill/set-up.js';
import { createNativeEngine } from '../../../../dist/recipes/campaign/engine/native.js';
import { CampaignFolder, flipByte } from '../../../recipes/campaign/campaign-folder.js';
import { TEACHER, TEXT } from '../../../recipes/campaign/tiny-example.js';

const WINDOWS = 256;
const KILLER = new URL('../../../recipes/campaign/kill-worker.js', import.meta.url);
const TEXT_FILE = 'checkpoints/teacher-text.ttxt';
process.env.TRITIUM_THREADS = '1';

function mixedCampaign(t) {
  const campaign = new CampaignFolder(t);
  cpSync(TEACHER, campaign.path('model'), { recursive: true });
  campaign.write('book.txt', readFileSync(TEXT, 'utf8').slice(0, 1000));
  campaign.configure({
    ...{ corpus: 'book.txt', evaluation_corpus: undefined, teacher_cache: undefined, teacher: 'live' },
    ...{ seq_len: 32, steps: 6, windows_per_step: 2, checkpoint_every: 3, shuffle_seed: 3 },
    generated: { windows: WINDOWS, share: 0.5, seed: 7 },
    quantiser: { kind: 'ladder', calibration_windows: 8 },
  });
  return campaign;
}

// It runs alone and first, so that nothing delays its signals.
test.serial(
  'killed while the teacher writes, a campaign keeps its sound batches, and replays to the same bytes',
  async (t) => {
    const campaign = mixedCampaign(t);
    const parts = () => campaign.recorded('stage.record').filter(({ kind }) => kind === 'written');

    const killed = await campaign.interrupt(
      'generate-text',
      'SIGKILL',
      () => campaign.spooled('written') >= 2,
    );
    t.is(killed.status, 1);
    const before = parts().map(({ data }) => data.first);
    // This damages the last batch, which must be written again.
    flipByte(campaign.path('checkpoints/teacher-text.draft'));
    // A kill between the finished file and its seal costs no batch.
    campaign.write('kills/victims', '');
    const killer = { KILLS: campaign.path('kills'), KILL_AFTER: '"kind":"generated"' };
    Object.assign(campaign.env, killer, { NODE_OPTIONS: `--import ${KILLER}` });
    t.like(await campaign.run(), { status: 1 });
    const written = parts().length;
    delete campaign.env.NODE_OPTIONS;
    await campaign.interrupt('calibrate', 'SIGKILL', () => true);
    t.is(parts().length, written);
    t.true(parts()[before.length].data.first >= before.at(-1));
    flipByte(campaign.path(TEXT_FILE));
    campaign.failed(await campaign.run(), 3, /teacher-text\.ttxt/);
    flipByte(campaign.path(TEXT_FILE));
    const report = await campaign.complete();

    const { generated, step_windows: windows, evaluation, input_hashes: hashes } = report;
    t.like(generated, { window_count: WINDOWS, share: 0.5, seed: 7 });
    t.is(readFileSync(campaign.path(TEXT_FILE)).length, 52 + WINDOWS * 32 * 2);
    t.true(
      windows.every(
        ([own, teachers]) => own < generated.first_window_index && teachers >= generated.first_window_index,
      ),
    );
    t.deepEqual([evaluation.corpus_path, hashes.evaluation_corpus_file], [null, null]);
    t.like(await campaign.tritium('verify'), { status: 0 });
    const { replays } = await campaign.json('audit', 'replay', 'work');
    t.true(replays.some(({ what }) => what === 'stage generate-text'));
    t.deepEqual(
      replays.filter(({ verdict }) => verdict !== 'reproduced'),
      [],
    );
  },
);

test('a config with generated text needs a live teacher, a tokenizer and sound numbers', async (t) => {
  const campaign = mixedCampaign(t);
  const sound = { ...campaign.config };
  for (const [change, message] of [
    [{ teacher: undefined, teacher_cache: 'teacher.ttpr' }, /generated needs "teacher": "live"/],
    [{ generated: undefined }, /evaluation_corpus must be a path, in quotes, unless "generated" is set/],
    [{ generated: { windows: 8, share: 75 } }, /generated\.share must be a number above 0, and at most 1/],
    [{ generated: { share: 1 } }, /generated\.windows/],
  ]) {
    campaign.configure({ ...sound, ...change });
    campaign.failed(await campaign.run(), 2, message);
  }
  campaign.configure({ ...sound, corpus: undefined });
  rmSync(campaign.path('model/tokenizer.json'));
  campaign.failed(await campaign.run(), 2, /add the model's tokenizer, or remove "generated"/);
});

test.serial(
  'with a budget and no steps, distill times the machine, and a longer budget gives more steps',
  async (t) => {
    const box = new CampaignFolder(t);
    const { TMPDIR } = process.env;
    t.teardown(() => (TMPDIR === undefined ? delete process.env.TMPDIR : (process.env.TMPDIR = TMPDIR)));
    mkdirSync((process.env.TMPDIR = box.path('scratch')));
    const stepsFor = async (request) => {
      const observer = { onMeasure() {}, onSetup() {}, onCached() {} };
      const output = box.path(request.budget);
      const path = await setUpCampaign(
        createNativeEngine(),
        { modelFolder: TEACHER, output, ...request },
        observer,
      );
      return JSON.parse(readFileSync(path, 'utf8')).steps;
    };

    const [shorter, longer] = [
      await stepsFor({ budget: '10m' }),
      await stepsFor({ budget: '30h', for: 'llama.cpp' }),
    ];

    t.true(shorter > 1 && longer > shorter, `${shorter} and ${longer}`);
    t.is(await stepsFor({ budget: '10m' }), shorter);
    t.deepEqual(readdirSync(box.path('scratch')), []);
  },
);
