import { createReadStream, existsSync, readFileSync } from 'node:fs';
import { once } from 'node:events';
import { withReader, type LedgerReader } from '../client/ledger-reader.js';
import { TritiumError } from '../events/errors.js';
import { suggest } from '../formats/suggest.js';
import { launchFiles } from '../platform/run-folder.js';
import { printResult, type JsonFlag } from './output.js';

interface LaunchLog {
  readonly launch: number;
  readonly name: string;
  readonly path: string;
}

/** `train` also stands for `train[64]`, `train[128]` and so on. */
function logsOf(reader: LedgerReader, reference: string, wanted: string | undefined): LaunchLog[] {
  const run = reader.statusOf(reference);
  const all: LaunchLog[] = [];
  for (const { type, data } of reader.events({ run: run.id })) {
    if (type === 'launch.started')
      all.push({ launch: data.launch, name: data.name, path: launchFiles(run, data.launch).log });
  }
  if (wanted === undefined) return all;
  const matches = (name: string): boolean => name === wanted || name.startsWith(`${wanted}[`);
  const known = [...new Set([...run.stages, ...all].map(({ name }) => name))];
  if (known.some(matches)) return all.filter(({ name }) => matches(name));
  const groups = [...new Set(known.map((name) => name.replace(/\[.*/s, '')))];
  throw new TritiumError('input', `run ${run.id} has no stage ${wanted}; ${suggest(wanted, groups)}`);
}

export async function logs(run: string, stage: string | undefined, flags: JsonFlag): Promise<void> {
  const launches = await withReader((reader) => logsOf(reader, run, stage));
  if (flags.json) {
    const withText = launches.map((each) => ({
      ...each,
      text: existsSync(each.path) ? readFileSync(each.path, 'utf8') : null,
    }));
    return printResult(flags, { launches: withText }, () => '');
  }
  if (launches.length === 0) process.stderr.write(`${stage ?? 'The run'} has not started yet.\n`);
  for (const { launch, name, path } of launches) {
    if (launches.length > 1) process.stdout.write(`==> ${name} (launch ${launch}) <==\n`);
    if (!existsSync(path)) process.stderr.write(`${path} is gone.\n`);
    else
      for await (const bytes of createReadStream(path))
        if (!process.stdout.write(bytes as Buffer)) await once(process.stdout, 'drain');
  }
}
