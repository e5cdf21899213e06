// A campaign on one of the fixture models, in a sandbox of its own.
import { createHash } from 'node:crypto';
import { cpSync, existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { makeTeacherCache } from '../../../dist/recipes/campaign/data/teacher-cache.js';
import { createNativeEngine } from '../../../dist/recipes/campaign/engine/native.js';
import { Sandbox, until } from '../../support/sandbox.js';

export const FIXTURES = join(import.meta.dirname, 'fixtures');
export const STOCK = JSON.parse(readFileSync(join(FIXTURES, 'families.json'), 'utf8'));
const VOCABULARY = 53;

export function randomTokens(count) {
  return [...createHash('shake256', { outputLength: count }).digest()].map((byte) => byte % VOCABULARY);
}

/** Flips the lowest bit of a file's last float or code. Doing it twice restores the file. */
export function flipByte(path) {
  const bytes = readFileSync(path);
  bytes[bytes.length - 4] ^= 1;
  writeFileSync(path, bytes, { flag: 'r+' });
  return true;
}

export class CampaignFolder extends Sandbox {
  config = {
    model_dir: 'model',
    corpus: 'corpus.json',
    evaluation_corpus: 'held-out.json',
    teacher_cache: 'teacher.ttpr',
    checkpoint_dir: 'checkpoints',
    report: 'report.json',
    artifact: 'model.gguf',
    seq_len: STOCK.seq_len,
    steps: 10,
    checkpoint_every: 4,
  };

  constructor(t, options) {
    super(t, options);
    this.t = t;
  }

  configure(changes) {
    this.write('campaign.json', Object.assign(this.config, changes));
  }

  run(...flags) {
    return this.tritium('campaign', 'run', '--config', 'campaign.json', ...flags);
  }

  /** Gives the report, and throws unless the campaign completes. */
  complete(...flags) {
    return this.json('campaign', 'run', '--config', 'campaign.json', ...flags);
  }

  report() {
    return JSON.parse(this.read('report.json'));
  }

  /** The data of each event of a type. */
  recorded(type) {
    return this.events(type).map(({ data }) => data);
  }

  failed({ status, stdout, stderr }, expectedStatus, message) {
    this.t.is(status, expectedStatus, stderr);
    this.t.regex(stdout + stderr, message);
  }

  /** How often the workers have reported a `metric` or a `window` so far. It is ahead of the ledger. */
  spooled(word) {
    const folder = this.path('checkpoints/.tritium');
    const names = existsSync(folder) ? readdirSync(folder, { recursive: true }) : [];
    const text = names
      .filter((name) => name.includes('spool'))
      .map((name) => readFileSync(join(folder, name), 'utf8'));
    return text.join('').split(`:"${word}"`).length - 1;
  }

  /** Runs the campaign, and signals a stage's worker at a moment when `isDue()` holds with the worker frozen. */
  async interrupt(stage, signal, isDue, { daemonToo = false } = {}) {
    const { done } = this.start(['campaign', 'run', '--config', 'campaign.json']);
    const isWorker = ({ command, isGuard }) => !isGuard && command.includes(`campaign stage ${stage}`);
    const { pid } = await until(() => this.processes().find(isWorker), `the worker of ${stage}`, 600_000);
    for (; ; await sleep(1)) {
      process.kill(pid, 'SIGSTOP');
      while (!/\) T /.test(readFileSync(`/proc/${pid}/stat`, 'utf8')));
      if (isDue()) break;
      process.kill(pid, 'SIGCONT');
    }
    if (daemonToo) {
      await this.killEverything();
    } else {
      process.kill(pid, signal);
      if (signal !== 'SIGKILL') process.kill(pid, 'SIGCONT');
    }
    return done;
  }
}

export async function familyCampaign(t, family, config = {}, { heldOut = STOCK.held_out } = {}) {
  const campaign = new CampaignFolder(t);
  // These models are too small to share out: a second thread only spins, or holds the first up on a busy machine.
  campaign.env.TRITIUM_THREADS ??= '1';
  cpSync(join(FIXTURES, family), campaign.path('model'), { recursive: true });
  campaign.write('held-out.json', heldOut);
  campaign.configure(config);
  const files = { modelDir: campaign.path('model'), corpus: campaign.write('corpus.json', STOCK.training) };
  const request = { ...files, seqLen: STOCK.seq_len, output: campaign.path('teacher.ttpr') };
  await makeTeacherCache(createNativeEngine(), request, () => {});
  return campaign;
}
