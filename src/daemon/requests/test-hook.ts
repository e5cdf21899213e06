import { filter, firstValueFrom } from 'rxjs';
import { TritiumError } from '../../errors.js';
import { maskTokens } from '../../formats/credentials.js';
import { tailOf } from '../../platform/files/text.js';
import type { Request, Results } from '../../protocol/requests.js';
import { hookLog } from '../services/hook/hooks.js';
import { runById, type Scope } from './scope.js';

const OUTPUT_LINES = 20;

/** Runs the hook as for any other occasion, so that the test uses the daemon's environment and sandbox. */
export async function testHook(scope: Scope, request: Request<'test-hook'>): Promise<Results['test-hook']> {
  const { ledger, settings, hooks } = scope;
  const run = runById(scope, request.run);
  const unset = (): TritiumError =>
    new TritiumError(
      'input',
      settings.problem ?? `no hook is set; write \`hook: {run: COMMAND}\` in ${ledger.home.settings}`,
    );
  if (!settings.current?.hook) throw unset();
  const waiting = (): number | undefined => run.hook.due.find(({ on }) => on === 'test')?.seq;
  if (waiting() === undefined) ledger.append(run, [{ type: 'hook.due', data: { on: 'test' } }]);
  const due = waiting();
  const ended = firstValueFrom(ledger.committed.pipe(filter(() => waiting() !== due)));
  hooks.poll();
  await ended;

  let [started, failure] = [0, null as string | null];
  for (const { seq, type, data } of ledger.store.events({ run: run.id, after: due })) {
    if (type === 'hook.started' && data.due === due) started = seq;
    if (type !== 'hook.ended' || data.due !== due) continue;
    if (data.outcome === 'unwanted') throw unset();
    failure = data.message;
  }
  return { failure, output: tailOf(hookLog(ledger.home, run, started), OUTPUT_LINES, maskTokens) };
}
