/** The order of writes and syncs of the real programs, as strace shows it. */
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import test from 'ava';
import { SUBJECTS } from '../../crash-points/subjects.js';
import { checkSyncOrder, strace } from '../../crash-points/sync-order.js';
import { arm, buildInjector, complete } from '../../crash-points/trial.js';
import { TRITIUMD } from '../../support/sandbox.js';

const scratch = mkdtempSync(join(tmpdir(), 'tritium-trace-'));
const injector = buildInjector(scratch);
test.after.always(() => rmSync(scratch, { recursive: true }));

for (const [name, subject] of Object.entries(SUBJECTS)) {
  test.serial(
    `in a ${name}, all that an event, an anchor or a guard relies on is synced first`,
    async (t) => {
      const box = await subject.make(t);
      const { folder } = subject.submission(box);
      const existing = readdirSync(box.root, { recursive: true }).map((path) => join(box.root, path));
      const numbered = arm(box, { injector });
      const daemon = await box.daemon({ under: strace(join(scratch, name)) });

      t.deepEqual(await complete(box, subject), []);
      await box.kill(({ command }) => command.startsWith(`${process.execPath} ${TRITIUMD}`), 'SIGTERM');
      await daemon.done;

      const { root, home } = box;
      const blob = (digest) => box.reading((reader) => reader.blob(digest));
      const run = { root, home, folder, existing, events: box.events(), blob };
      const { problems, ...checked } = checkSyncOrder(readFileSync(join(scratch, name), 'utf8'), run);
      t.log(JSON.stringify({ events: run.events.length, ...checked }));
      t.deepEqual(problems, []);
      t.is(checked.guards, box.events('launch.started').length);
      t.true(checked.anchors > checked.guards && checked.files > checked.guards);
      t.is(
        numbered().length,
        checked.calls,
        'the injector of crash points numbers every call that strace sees',
      );
    },
  );
}
