/** A real ledger in a sandbox's home, written in this process. */
import { storeSubmission } from '../../dist/daemon/requests/create.js';
import { replayAnchored } from '../../dist/ledger/anchored.js';
import { Ledger } from '../../dist/ledger/ledger.js';
import { planSubmission } from '../../dist/plan/load.js';
import { systemClock } from '../../dist/platform/clock.js';
import { makeFolder } from '../../dist/platform/files/durable.js';
import { Home } from '../../dist/platform/home.js';
import { Sandbox } from '../support/sandbox.js';

export const RUN = { id: '00000000000000aa' };

export async function reopen(home) {
  return Ledger.open(home, systemClock, await replayAnchored(home));
}

/** Its one run is in its first launch, so that `metrics` can be appended. */
export async function ledgerWithRun(t) {
  const box = new Sandbox(t);
  const home = new Home(box.home, {});
  makeFolder(home.path);
  const ledger = await reopen(home);
  t.teardown(() => ledger.close());
  const submission = planSubmission(box.write('plan.yaml', { stages: { train: { run: 'true' } } }));
  const { boot, mono_ms } = systemClock();
  const place = {
    name: 'long',
    key: 'plan.yaml',
    folder: box.work,
    folder_id: '0',
    carry: null,
    request: 'r',
  };
  const budget = { limit_ms: null, grace_ms: 0, deadline: null };
  const launch = { launch: 1, role: 'stage', name: 'train', clock: { boot, mono_ms }, grace_ms: 0, gpus: [] };
  ledger.append(RUN, [
    { type: 'run.created', data: { ...storeSubmission(ledger, submission), ...place, budget } },
    { type: 'attempt.started', data: { attempt: 1, host: 'h', processor: 'p', version: '0', request: null } },
    {
      type: 'launch.started',
      data: { ...launch, allowance_ms: null, bound: null, port: null, stamps: null },
    },
  ]);
  return { box, home, ledger };
}

export function appendMetrics(ledger, count) {
  const done = ledger.state.runs.get(RUN.id).launches.get(1).spoolOffset;
  const drafts = Array.from({ length: count }, (_, index) => {
    const step = done + index + 1;
    return {
      type: 'stage.metric',
      data: { stage: 'train', launch: 1, offset: step, step, values: { loss: 1 / step } },
    };
  });
  ledger.append(RUN, drafts);
}
