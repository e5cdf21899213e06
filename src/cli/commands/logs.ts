import { createReadStream, existsSync } from 'node:fs';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Command } from 'commander';
import { withReader, type LedgerReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import { maskedBytes } from '../../formats/masking.js';
import { suggest } from '../../formats/suggest.js';
import { launchFiles } from '../../platform/run-folder.js';
import { secretValues } from '../../platform/secrets.js';
import { familyOf } from '../../projections/run/rules.js';
import type { RunStatus } from '../../projections/status.js';
import { printable, printableJson, printableOutput } from '../../views/format.js';
import { wantsColour } from '../../views/screen.js';
import { RUN, type JsonFlag } from '../shared/io.js';

interface LaunchLog {
  readonly launch: number;
  readonly name: string;
  readonly path: string;
}

/** Whether a `[stage]` argument selects this stage. `train` also selects `train[64]`, and no argument selects all. */
export function matchesStage(name: string, wanted: string | undefined): boolean {
  return [undefined, name, familyOf(name)].includes(wanted);
}

/** Throws if the argument selects neither a stage of the current plan nor one of the `past` names. */
export function requireStage(run: RunStatus, wanted: string | undefined, past: readonly string[]): void {
  const known = [...run.stages.map(({ name }) => name), ...past];
  if (known.some((name) => matchesStage(name, wanted)) || wanted === undefined) return;
  const remedy = suggest(wanted, [...new Set(known.map(familyOf))]);
  throw new TritiumError('input', `run ${run.id} has no stage ${wanted}; ${remedy}`);
}

function findLogs(reader: LedgerReader, run: RunStatus, wanted: string | undefined): LaunchLog[] {
  const all: LaunchLog[] = [];
  for (const { type, data } of reader.events({ run: run.id })) {
    if (type === 'launch.started')
      all.push({ launch: data.launch, name: data.name, path: launchFiles(run, data.launch).log });
  }
  const names = all.map(({ name }) => name);
  requireStage(run, wanted, names);
  return all.filter(({ name }) => matchesStage(name, wanted));
}

function readMasked(path: string, secrets: readonly string[]): Readable {
  return Readable.from(maskedBytes(createReadStream(path), secrets), { objectMode: false });
}

/** Streams the logs as JSON, since a log may exceed the maximum length of a string. */
async function* asJson(launches: readonly LaunchLog[], secrets: readonly string[]): AsyncGenerator<string> {
  yield '{\n  "launches": [';
  for (const [index, each] of launches.entries()) {
    const fields = printableJson(each, 2).slice(0, -2).replaceAll('\n', '\n    ');
    yield `${index > 0 ? ',' : ''}\n    ${fields},\n      "text": `;
    if (existsSync(each.path)) {
      yield '"';
      for await (const text of readMasked(each.path, secrets).setEncoding('utf8'))
        yield printableJson(text).slice(1, -1);
      yield '"';
    } else {
      yield 'null';
    }
    yield '\n    }';
  }
  yield `${launches.length > 0 ? '\n  ' : ''}]\n}\n`;
}

/** Streams the logs as text. A pipe or a file gets the exact bytes, except that secrets are masked. */
async function* asText(
  launches: readonly LaunchLog[],
  secrets: readonly string[],
): AsyncGenerator<string | Buffer> {
  for (const { launch, name, path } of launches) {
    if (launches.length > 1) yield `==> ${printable(name)} (launch ${launch}) <==\n`;
    if (!existsSync(path)) process.stderr.write(`${printable(path)} is gone.\n`);
    else if (!process.stdout.isTTY) yield* readMasked(path, secrets);
    else
      for await (const text of readMasked(path, secrets).setEncoding('utf8'))
        yield printableOutput(text as string, wantsColour(process.stdout));
  }
}

async function logs(run: string, stage: string | undefined, { json }: JsonFlag): Promise<void> {
  const { launches, secrets } = await withReader((reader) => {
    const status = reader.statusOf(run);
    return { launches: findLogs(reader, status, stage), secrets: secretValues(reader.home, status.id) };
  });
  if (!json && launches.length === 0) process.stderr.write(`${stage ?? 'The run'} has not started yet.\n`);
  await pipeline((json ? asJson : asText)(launches, secrets), process.stdout, { end: false });
}

export const examples = ['logs tune', "logs tune 'train[64]'"];

export function define(command: Command): void {
  command
    .argument('<run>', RUN)
    .argument('[stage]', 'a stage or service; by default, all of them')
    .action(logs);
}
