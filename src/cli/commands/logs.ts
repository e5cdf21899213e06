import { createReadStream, existsSync } from 'node:fs';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { Option, type Command } from 'commander';
import { withReader, type LedgerReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import { maskedBytes } from '../../formats/masking.js';
import { suggest } from '../../formats/suggest.js';
import { launchFiles } from '../../platform/run-folder.js';
import { secretValues } from '../../platform/secrets.js';
import { familyOf } from '../../projections/run/rules.js';
import type { RunStatus } from '../../projections/status.js';
import { printable, printableJson } from '../../views/format.js';
import { terminalFilter } from '../../views/stage-output.js';
import { RUN, wholeNumber, type JsonFlag } from '../shared/io.js';
import { LiveLogs, POLL_MS, tailStart } from '../shared/live-logs.js';

interface Flags extends JsonFlag {
  readonly follow?: boolean;
  readonly tail?: number;
}

/** How to read a finished log. */
interface Reading extends Pick<Flags, 'tail'> {
  readonly secrets: readonly string[];
}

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

function logsIn(
  reader: LedgerReader,
  run: RunStatus,
  range: { after?: number; through: number },
): LaunchLog[] {
  const all: LaunchLog[] = [];
  for (const { type, data } of reader.events({ run: run.id, ...range })) {
    if (type === 'launch.started')
      all.push({ launch: data.launch, name: data.name, path: launchFiles(run, data.launch).log });
  }
  return all;
}

function findLogs(
  reader: LedgerReader,
  run: RunStatus,
  wanted: string | undefined,
  through = reader.head(),
): LaunchLog[] {
  const all = logsIn(reader, run, { through });
  const services = reader.planOf(run.id).services;
  requireStage(
    run,
    wanted,
    [...all, ...services].map(({ name }) => name),
  );
  return all.filter(({ name }) => matchesStage(name, wanted));
}

function startOf(path: string, tail: number | undefined): number {
  return tail === undefined ? 0 : tailStart(path, tail);
}

function readMasked(path: string, { secrets, tail }: Reading): Readable {
  return Readable.from(maskedBytes(createReadStream(path, { start: startOf(path, tail) }), secrets), {
    objectMode: false,
  });
}

/** Streams the logs as JSON, since a log may exceed the maximum length of a string. */
async function* asJson(launches: readonly LaunchLog[], reading: Reading): AsyncGenerator<string> {
  yield '{\n  "launches": [';
  for (const [index, each] of launches.entries()) {
    const fields = printableJson(each, 2).slice(0, -2).replaceAll('\n', '\n    ');
    yield `${index > 0 ? ',' : ''}\n    ${fields},\n      "text": `;
    if (existsSync(each.path)) {
      yield '"';
      for await (const text of readMasked(each.path, reading).setEncoding('utf8'))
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
async function* asText(launches: readonly LaunchLog[], reading: Reading): AsyncGenerator<string | Buffer> {
  const forTerminal = terminalFilter(process.stdout);
  for (const { launch, name, path } of launches) {
    if (launches.length > 1) yield `==> ${printable(name)} (launch ${launch}) <==\n`;
    if (!existsSync(path)) process.stderr.write(`${printable(path)} is gone.\n`);
    else for await (const bytes of readMasked(path, reading)) yield forTerminal(bytes as Buffer);
  }
}

/** Whether the stages that the argument selects may print any more before the user resumes the run. */
function mayPrintMore({ state, stages }: RunStatus, wanted: string | undefined): boolean {
  const selected = wanted === undefined ? [] : stages.filter(({ name }) => matchesStage(name, wanted));
  const areSealed = selected.length > 0 && selected.every((stage) => stage.state === 'sealed');
  return (state === 'running' || state === 'queued') && !areSealed;
}

/** Needs no daemon, and changes nothing: an interrupt only ends the following. */
async function followLogs(
  reader: LedgerReader,
  reference: string,
  wanted: string | undefined,
  tail?: number,
): Promise<void> {
  const run = reader.statusOf(reference);
  let seen = reader.head();
  const logs = new LiveLogs(reader.home, run, process.stdout);
  const [past, open] = [findLogs(reader, run, wanted, seen), new Set<number>()];
  let count = past.length;
  const show = ({ launch, name }: LaunchLog, lines?: number): void => {
    const stages = run.stages.filter((stage) => matchesStage(stage.name, wanted));
    logs.open(launch, {
      name: count > 1 || stages.length > 1 ? name : undefined,
      from: (path) => startOf(path, lines),
    });
    open.add(launch);
  };
  for (const each of past) show(each, tail);
  for (let isLast = false; !isLast;) {
    // The state is read first, so that the last round finds all that was printed.
    isLast = !mayPrintMore(reader.statusOf(run.id), wanted);
    const range = { after: seen, through: (seen = reader.head()) };
    for (const each of logsIn(reader, run, range).filter(({ name }) => matchesStage(name, wanted))) {
      count++;
      show(each);
    }
    const running = isLast ? [] : reader.openLaunchesOf(run.id);
    for (const launch of [...open].filter((each) => !running.includes(each))) {
      logs.close(launch);
      open.delete(launch);
    }
    if (!isLast) await sleep(logs.poll() ? 0 : POLL_MS);
  }
}

async function logs(run: string, stage: string | undefined, { json, follow, tail }: Flags): Promise<void> {
  if (follow) return withReader((reader) => followLogs(reader, run, stage, tail));
  const { launches, secrets } = await withReader((reader) => {
    const status = reader.statusOf(run);
    return { launches: findLogs(reader, status, stage), secrets: secretValues(reader.home, status.id) };
  });
  if (!json && launches.length === 0) process.stderr.write(`${stage ?? 'The run'} has not started yet.\n`);
  await pipeline((json ? asJson : asText)(launches, { secrets, tail }), process.stdout, { end: false });
}

export const examples = ['logs tune', "logs tune 'train[64]'", 'logs tune --follow --tail 20'];

export function define(command: Command): void {
  command
    .argument('<run>', RUN)
    .argument('[stage]', 'a stage or service; by default, all of them')
    .addOption(
      new Option('-f, --follow', 'keep printing until the run stops, or that stage is sealed').conflicts(
        'json',
      ),
    )
    .option('-n, --tail <lines>', 'print only the last lines of each log', wholeNumber)
    .action(logs);
}
