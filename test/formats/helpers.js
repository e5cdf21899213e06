import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** An empty folder that lasts as long as the test. */
export function scratchFolder(t) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'tritium-test-')));
  t.teardown(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Asserts that `action` is refused as bad input, in one line that matches. */
export async function refuses(t, action, pattern, kind = 'input') {
  const error = await t.throwsAsync(async () => action(), { name: 'TritiumError', message: pattern });
  t.is(error.kind, kind);
  t.notRegex(error.message, /\n/);
}

export function near(t, found, expected, relative) {
  t.true(
    Math.abs(found - expected) <= relative * Math.abs(expected),
    `${found} is not within ${relative} of ${expected}`,
  );
}
