import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { TritiumError } from '../../errors.js';

/** Throws `ifRefused` unless the user agrees. End of input counts as no. */
export async function confirm(question: string, ifRefused: string): Promise<void> {
  process.stderr.write(`${question} [y/N] `);
  const lines = createInterface({ input: process.stdin, terminal: false });
  const [answer] = (await Promise.race([once(lines, 'line'), once(lines, 'close')])) as string[];
  lines.close();
  if (!/^\s*y(es)?\s*$/i.test(answer ?? '')) throw new TritiumError('stopped', ifRefused);
}
