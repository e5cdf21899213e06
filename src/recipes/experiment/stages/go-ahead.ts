/** The gate after resume qualification. With --qualification-only it pauses the run, even if nobody is following it. */
import { randomUUID } from 'node:crypto';
import { awaitDaemon } from '../../../client/reach-daemon.js';
import { TritiumError } from '../../../errors.js';
import { Home } from '../../../platform/home.js';
import { QUALIFICATION_ONLY_VARIABLE } from '../submission.js';
import type { Launch } from './launch.js';

const PATIENCE_MS = 30_000;

export async function goAhead({ resume }: Launch): Promise<void> {
  if (!process.env[QUALIFICATION_ONLY_VARIABLE]) return;
  // Not through the client, which would start a daemon inside this launch if the present one died.
  const connection = await awaitDaemon(new Home(), PATIENCE_MS);
  const pause = { id: randomUUID(), verb: 'halt', run: resume.run, outcome: 'paused' };
  // The pause ends this process before it is answered.
  await connection?.request(pause).catch(() => undefined);
  connection?.close();
  throw new TritiumError('stage', 'no daemon took the pause; repeat the command with --resume');
}
