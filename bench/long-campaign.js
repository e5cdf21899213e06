/**
 * Runs a campaign of very many steps on a toy model, under a real daemon, and shows whether its
 * checkpoints slow down or its memory grows.
 *
 *   node bench/long-campaign.js [--steps 1000000] [--checkpoint-every 1000]
 */
import { readFileSync, rmSync, statSync } from 'node:fs';
import { loadavg } from 'node:os';
import { parseArgs } from 'node:util';
import { CampaignFolder } from '../test/recipes/campaign/campaign-folder.js';
import { writeModel } from '../test/recipes/campaign/golden-model.js';
import { TRITIUM } from '../test/support/sandbox.js';

const { values: flags } = parseArgs({
  options: {
    steps: { type: 'string', default: '1000000' },
    'checkpoint-every': { type: 'string', default: '1000' },
  },
});
const [steps, every] = [Number(flags.steps), Number(flags['checkpoint-every'])];
const PRINT_PEAK =
  'data:text/javascript,process.on("exit", () => console.error(process.resourceUsage().maxRSS))';

const megabytes = (bytes) => `${(bytes / 1e6).toFixed(0)} MB`;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function timed(campaign, ...args) {
  const started = performance.now();
  const command = ['-c', '"$@" >/dev/null', 'sh', process.execPath, '--import', PRINT_PEAK, TRITIUM, ...args];
  const { status, stderr } = await campaign.spawn('sh', command).done;
  if (status !== 0) throw new Error(stderr);
  const seconds = ((performance.now() - started) / 1000).toFixed(0);
  const peak = megabytes(1024 * Number(stderr.trim().split('\n').at(-1)));
  console.log(`${args.slice(0, 2).join(' ')}: ${seconds} s, peak ${peak} (load ${loadavg()[0].toFixed(1)})`);
}

/** The milliseconds between checkpoints as the ledger recorded them, and how many of those the steps took. */
function intervals(campaign) {
  const found = [];
  let [previous, training] = [undefined, 0];
  campaign.reading((reader) => {
    for (const { type, at, data } of reader.events()) {
      if (type === 'stage.metric') training += data.values.elapsed_us / 1000;
      if (type !== 'checkpoint.saved') continue;
      if (previous !== undefined) found.push({ interval: at - previous, training });
      [previous, training] = [at, 0];
    }
  });
  return found;
}

const campaign = new CampaignFolder({ teardown() {} });
try {
  campaign.env.TRITIUM_THREADS = '1';
  writeModel(campaign.path('model'));
  campaign.write('corpus.json', [0, 1, 2, 3, 4, 5, 6, 7]);
  campaign.write('held-out.json', [7, 5, 3, 1]);
  campaign.configure({ seq_len: 4, steps, checkpoint_every: every });
  const cache = [
    '--model-dir',
    'model',
    '--corpus',
    'corpus.json',
    '--seq-len',
    '4',
    '--output',
    'teacher.ttpr',
  ];
  await campaign.json('campaign', 'teacher-cache', ...cache);
  const daemon = await campaign.daemon();

  console.log(`${steps} steps, a checkpoint every ${every}`);
  await timed(campaign, 'campaign', 'run', '--config', 'campaign.json');
  const [, daemonPeak] = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${daemon.child.pid}/status`, 'utf8'));
  const workerPeak = campaign.reading((reader) => {
    let peak = 0;
    for (const { data } of reader.events()) peak = Math.max(peak, data.values?.peak_resident_bytes ?? 0);
    return peak;
  });
  console.log(`daemon peak ${megabytes(1024 * daemonPeak)}, worker peak ${megabytes(workerPeak)}`);

  const all = intervals(campaign);
  const tenth = Math.ceil(all.length / 10);
  for (const [name, part] of Object.entries({ first: all.slice(0, tenth), last: all.slice(-tenth) })) {
    const [interval, training] = ['interval', 'training'].map((key) => median(part.map((each) => each[key])));
    console.log(
      `${name} tenth: ${interval} ms from checkpoint to checkpoint, ${training.toFixed(0)} ms of it in steps`,
    );
  }

  console.log(
    `report ${megabytes(statSync(campaign.path('report.json')).size)}, ledger ${megabytes(statSync(`${campaign.home}/ledger.db`).size)}`,
  );
  rmSync(campaign.path('report.json'));
  await timed(campaign, 'campaign', 'report', '--config', 'campaign.json');
  await timed(campaign, 'verify');
  await timed(campaign, 'status');
} finally {
  await campaign.remove();
}
