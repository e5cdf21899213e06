// Root can write anywhere, so as root it needs util-linux's setpriv to give that up.
import { execFileSync } from 'node:child_process';
import { readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { GATED, given, started } from '../../support/plans.js';
import { TRITIUM } from '../../support/sandbox.js';

const UNPRIVILEGED = process.getuid() === 0 ? ['setpriv', '--bounding-set=-dac_override'] : ['env'];

test("without write access, a reader sees the commits that are still in a dead daemon's write-ahead log", async (t) => {
  const box = given(t, GATED);
  await started(box);
  await box.killEverything();
  rmSync(join(box.home, 'ledger.db-shm'));
  t.true(statSync(join(box.home, 'ledger.db-wal')).size > 0);
  const before = readdirSync(box.home);
  execFileSync('chmod', ['-R', 'a-w', box.home]);
  t.teardown(() => execFileSync('chmod', ['-R', 'u+w', box.home]));
  const [command, ...prefix] = UNPRIVILEGED;
  const read = async (subcommand) =>
    JSON.parse(
      (await box.spawn(command, [...prefix, process.execPath, TRITIUM, subcommand, '--json']).done).stdout,
    );

  t.like(await read('status'), { runs: [{ state: 'interrupted', stages: [{ launches: 1 }] }] });
  t.like(await read('verify'), { ok: true, runs: [{ attempts: 1 }] });
  t.deepEqual(readdirSync(box.home), before);
});
