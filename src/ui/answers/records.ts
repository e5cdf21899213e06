/** A run's logs, outputs and events. */
import { setTimeout as sleep } from 'node:timers/promises';
import { expectedFailure } from '../../errors.js';
import { withLaunchLog } from '../../platform/files/launch-log.js';
import { contains, joinUnnormalised } from '../../platform/files/paths.js';
import { secretValues } from '../../platform/secrets.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { filesOf } from '../../projections/run/listings.js';
import { openLaunches } from '../../projections/run/state.js';
import { eventFields } from '../../views/phrases.js';
import type { EventsAnswer, LogsAnswer, OutputsAnswer, Queries } from '../api.js';
import type { Context } from '../context.js';
import { readLogLines } from '../reading/log-lines.js';
import { NotFound, pageOf, type Drawn } from './shared.js';
import { subjectOf } from './subject.js';

const PAGE_FILES = 200;
const PAGE_EVENTS = 100;
/** Tracing replays the whole ledger. If that takes longer, the page is sent without the ancestry and told later. */
const TRACING_WAIT_MS = 1000;

export async function logsAnswer(
  context: Context,
  query: Queries['logs'],
  reference: string,
): Promise<Drawn<LogsAnswer>> {
  const { facts, current, history, head } = await subjectOf(context, reference, query);
  const isOpenIn = (run: typeof current, number: number): boolean =>
    openLaunches(run).some(({ launch }) => launch === number);
  const spans = [...history.report.timeline.launches.values()];
  const launches = spans.map(({ launch, name }) => ({ launch, name, running: isOpenIn(facts.run, launch) }));
  const launch = query.launch ?? (spans.findLast(({ role }) => role === 'stage') ?? spans.at(-1))?.launch;
  const empty = {
    ...head,
    launches,
    launch: launch ?? null,
    lines: [],
    earlier: null,
    bytes: 0,
    problem: null,
  };
  if (launch === undefined) return { answer: empty };
  if (launch > current.launchCount)
    throw new NotFound(`run ${current.name} has no launch ${launch}; choose one from the list of its logs`);
  const isGrowing = isOpenIn(current, launch);
  try {
    const read = await readLogLines({
      withLog: (use) => withLaunchLog(current, launch, use),
      secrets: secretValues(context.ledger.home, current.id),
      isGrowing,
      before: query.before,
      search: query.q,
    });
    const problem = read || isGrowing ? null : `the log is no longer in the run's folder ${current.folder}`;
    return { answer: { ...empty, ...read, problem } };
  } catch (error) {
    const failure = expectedFailure(error);
    if (!failure) throw error;
    return { answer: { ...empty, problem: failure.message } };
  }
}

/** The bytes of an output are never served, since nothing tells what a stage has put into them. */
export async function outputsAnswer(
  context: Context,
  query: Queries['outputs'],
  reference: string,
): Promise<Drawn<OutputsAnswer>> {
  const { ledger, lineages, tracing, changes } = context;
  const { facts, head } = await subjectOf(context, reference, query);
  const { run } = facts;
  const problems =
    head.at === null && head.verifying.state === 'done' ? head.verifying.verification.problems : [];
  const isFound = (path: string): boolean =>
    problems.some(
      (each) => each.subject === 'output' && contains(joinUnnormalised(run.folder, path), each.path ?? ''),
    );
  const seen = new Set(head.changed.filter(({ altered }) => altered).map(({ path }) => path));
  const outputs = sealedOutputs(run).map((output) => ({
    ...output,
    altered: run.altered.has(output.path) || seen.has(output.path) || isFound(output.path),
  }));
  const wanted = query.path ?? (outputs.find(({ altered }) => altered) ?? outputs.at(-1))?.path;
  if (wanted === undefined) return { answer: { ...head, outputs, chosen: null } };
  const output = outputs.find(({ path }) => path === wanted);
  if (!output)
    throw new NotFound(
      `run ${run.name} has sealed no output "${wanted}"; choose one from the list of its outputs`,
    );
  const { path, digest } = output;
  const { paging, shown: files } = pageOf(filesOf(output, ledger.store.blobs.json), PAGE_FILES, query.page);
  const task = { kind: 'trace', run: run.id, digest, through: head.at?.seq ?? ledger.head() } as const;
  const key = [ledger.epoch, run.id, run.amendments.length, path, digest, head.at?.seq].join();
  const traced = lineages.get(key, () => tracing.run(task));
  const lineage = await Promise.race([traced, sleep(TRACING_WAIT_MS, null, { ref: false })]);
  if (!lineage)
    traced.then(
      () => changes.note(run.id),
      () => undefined,
    );
  return { answer: { ...head, outputs, chosen: { ...paging, path, files, lineage } } };
}

export async function eventsAnswer(
  context: Context,
  query: Queries['events'],
  reference: string,
): Promise<Drawn<EventsAnswer>> {
  const { current, history, head } = await subjectOf(context, reference, query);
  const { store } = context.ledger;
  const before = Math.min(query.before ?? Infinity, (head.at?.seq ?? head.last) + 1);
  const found =
    query.type === undefined
      ? history.notable
          .filter((seq) => seq < before)
          .slice(-PAGE_EVENTS - 1)
          .reverse()
          .flatMap((seq) => [...store.events({ after: seq - 1, through: seq })])
      : store.before(current.id, before, query.type === 'all' ? '' : query.type, PAGE_EVENTS + 1);
  const events = found
    .slice(0, PAGE_EVENTS)
    .map(({ seq, at, type, data }) => ({ seq, at, type, text: eventFields(data).join(' ') }));
  const earlier = found.length > PAGE_EVENTS ? (events.at(-1)?.seq ?? null) : null;
  return { answer: { ...head, events, earlier } };
}
