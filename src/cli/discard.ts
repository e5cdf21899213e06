import { Client } from '../client/client.js';
import { withReader } from '../client/ledger-reader.js';
import { startWords } from '../views/next-steps.js';
import { printResult, type JsonFlag } from './output.js';
import { wordingFor } from './wording.js';

export async function discard(run: string, flags: JsonFlag): Promise<void> {
  const { id } = await withReader((reader) => reader.statusOf(run));
  const result = await new Client().discard(id);
  const { status, discarded } = result;
  const resume = await withReader((reader) => startWords(status, wordingFor(reader, status)));
  printResult(flags, result, () =>
    discarded.length === 0
      ? `run ${status.name} (${status.id}) has no work in doubt`
      : `the work in doubt of ${discarded.join(', ')} was moved to recovery/\nTo go on: tritium ${resume}`,
  );
}
