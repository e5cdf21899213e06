/** Judges runs by an auditor's rules. A rule passes only if the history shows that it held for a run and all its ancestors. */
import { enforcedOn, namesText } from '../../projections/history/enforcement.js';
import { isOver, type RunState } from '../../projections/run/state.js';
import type { Ancestry } from '../ancestry/ancestry.js';
import { report, type RuleVerdict, type Verification } from '../findings.js';
import type { Gate } from './rules.js';

/** A run and the runs behind it. */
interface Lineage {
  readonly runs: readonly RunState[];
  /** The ids of those that the history names, but does not hold. */
  readonly absent: readonly string[];
}

/** The reasons for which a rule is broken, and those for which it cannot be judged. */
interface Findings {
  readonly broken: readonly string[];
  readonly unknown?: readonly string[];
}

const named = ({ name, id }: RunState): string => `run ${name} (${id})`;
const seconds = (ms: number): string => `${ms / 1000}s`;
/** A limit in the largest unit that it fills exactly, as people write it. */
const limitText = (ms: number): string =>
  ms % 3_600_000 === 0 ? `${ms / 3_600_000}h` : ms % 60_000 === 0 ? `${ms / 60_000}m` : seconds(ms);
const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

function lineageOf(ancestry: Ancestry, id: string, leftOut: readonly string[]): Lineage {
  const [ids, runs, absent] = [new Set([id]), [] as RunState[], [...leftOut]];
  for (const each of ids) {
    const run = ancestry.state.runs.get(each);
    if (!run) {
      absent.push(each);
      continue;
    }
    runs.push(run);
    if (run.carry) ids.add(run.carry.run);
    // Of a run that only led to this one, the steps on the way are enough.
    if (each !== id && !runs.some(({ carry }) => carry?.run === each)) continue;
    for (const { reused } of run.stages.values()) if (reused) ids.add(reused.made_by.run);
    for (const step of ancestry.stepsBehindRun(run))
      ids.add(step.run).add(ancestry.absentMaker(step.seq) ?? id);
  }
  return { runs, absent: [...new Set(absent)] };
}

function judgeAmendments({ runs }: Lineage, most: number): Findings {
  const all = runs.flatMap((run) =>
    run.amendments.map((reason) => `${named(run)} was amended ("${reason}")`),
  );
  return { broken: all.length > most ? all : [] };
}

function judgeIsolation({ runs }: Lineage, weakest: 'namespaces' | 'landlock'): Findings {
  const broken = runs.flatMap((run) => {
    const reused = [...run.stages.values()].flatMap(({ name, reused: made }) =>
      made ? [{ method: made.isolation, names: [name], reason: 'its outputs were reused' }] : [],
    );
    return [...run.enforced, ...reused]
      .filter(({ method }) => method !== 'namespaces' && method !== weakest)
      .map(({ method, names, reason }) => {
        const how = method === 'none' ? 'without isolation' : 'under Landlock alone';
        return `${namesText(names)} of ${named(run)} ran ${how}${reason === undefined ? '' : ` (${reason})`}`;
      });
  });
  return { broken };
}

/** A selection records the looks of the whole ledger before it, which a bundle does not otherwise show. */
function looksOf({ runs }: Lineage): number {
  const launches = ({ looks }: RunState, since = 0): number =>
    new Set(looks.filter(({ selection }) => selection >= since).map(({ launch }) => launch)).size;
  const sinceSelections = runs.flatMap((run) =>
    [...run.stages.values()].flatMap(({ selection }) =>
      selection ? [selection.prior_looks + launches(run, selection.seq)] : [],
    ),
  );
  return Math.max(sum(runs.map((run) => launches(run))), ...sinceSelections);
}

function judgeLooks(lineage: Lineage, most: number): Findings {
  const looks = looksOf(lineage);
  const holdouts = lineage.runs.flatMap((run) =>
    enforcedOn(run).holdouts.map((holdout) => ({ run, ...holdout })),
  );
  const unknown = holdouts
    .filter(({ protection }) => protection !== 'kept')
    .map(
      ({ run, path, reason }) =>
        `${named(run)} may have read ${path} without a recorded look: ${String(reason)}`,
    );
  return {
    broken:
      looks > most
        ? [`the test data had ${looks} look${looks === 1 ? '' : 's'}, those of earlier runs included`]
        : [],
    unknown: holdouts.length > 0 ? unknown : ['no holdout was declared, so no look was counted'],
  };
}

function judgeBudgets({ runs }: Lineage): Findings {
  const limitOf = ({ budget }: RunState): number => budget.terms.limit_ms ?? Infinity;
  return {
    broken: runs
      .filter((run) => run.budget.spentMs > limitOf(run))
      .map((run) => `${named(run)} spent ${seconds(run.budget.spentMs)} of ${seconds(limitOf(run))}`),
    unknown: runs.filter((run) => limitOf(run) === Infinity).map((run) => `${named(run)} has no budget`),
  };
}

function judgeSpend({ runs }: Lineage, mostMs: number): Findings {
  // A run's spend includes what it carried from its predecessor.
  const counted = ({ carry }: RunState): number =>
    carry && runs.some(({ id }) => id === carry.run) ? carry.spent_ms : 0;
  const spentMs = sum(runs.map((run) => run.budget.spentMs - counted(run)));
  const who = runs.length > 1 ? `its ${runs.length} runs` : 'it';
  return { broken: spentMs > mostMs ? [`${who} spent ${seconds(spentMs)}`] : [] };
}

/** Each rule as a gate file has it, with its test. Witnesses are counted along with the signatures. */
function* rulesOf(gate: Gate): Generator<[string, (lineage: Lineage) => Findings]> {
  const { max_amendments, isolation, max_looks, within_budget, max_spend } = gate;
  if (max_amendments !== undefined)
    yield [`max_amendments: ${max_amendments}`, (each) => judgeAmendments(each, max_amendments)];
  if (isolation !== undefined) yield [`isolation: ${isolation}`, (each) => judgeIsolation(each, isolation)];
  if (max_looks !== undefined) yield [`max_looks: ${max_looks}`, (each) => judgeLooks(each, max_looks)];
  if (within_budget) yield ['within_budget: true', judgeBudgets];
  if (max_spend !== undefined)
    yield [`max_spend: ${limitText(max_spend)}`, (each) => judgeSpend(each, max_spend)];
  if (gate.witnesses !== undefined) yield [`witnesses: ${gate.witnesses}`, () => ({ broken: [] })];
}

/** Why no rule at all can pass. */
function doubtsAbout({ runs: [own], absent }: Lineage): string[] {
  return [
    ...(own && !isOver(own) ? [`${named(own)} has not completed, so more may follow`] : []),
    ...absent.map((id) => `it came through run ${id}, whose history is not here`),
  ];
}

export interface Judged {
  readonly ancestry: Ancestry;
  /** The ids of the runs in question. */
  readonly runs: readonly string[];
  /** The ancestors that an export says it left out. */
  readonly leftOut?: readonly string[];
}

/** Adds a verdict for each rule, and a problem for each that does not pass. Call it only once all else has been verified. */
export function applyGates(found: Verification, gates: readonly Gate[], judged: Judged): void {
  const lineages = judged.runs.map((id) => lineageOf(judged.ancestry, id, judged.leftOut ?? []));
  const doubts = [
    ...(found.bundle && !found.key_pinned ? ['with no --key, anyone may have made the bundle'] : []),
    ...(lineages.length === 0 ? ['there is no run'] : lineages.flatMap(doubtsAbout)),
  ];
  found.gate = gates.flatMap((gate) =>
    [...rulesOf(gate)].map(([rule, test]): RuleVerdict => {
      const findings = lineages.map(test);
      const broken = [...new Set(findings.flatMap((each) => each.broken))];
      const unknown = [...new Set([...doubts, ...findings.flatMap((each) => each.unknown ?? [])])];
      if (broken.length > 0) return { rule, verdict: 'broken', reasons: broken };
      return { rule, verdict: unknown.length > 0 ? 'not established' : 'met', reasons: unknown };
    }),
  );
  for (const { rule, verdict, reasons } of found.gate.filter((each) => each.verdict !== 'met')) {
    const [kind, outcome] =
      verdict === 'broken'
        ? (['refused', 'is broken'] as const)
        : (['unproven', 'cannot be judged'] as const);
    report(found, {
      subject: 'gate',
      kind,
      message: `the rule \`${rule}\` ${outcome}: ${namesText(reasons)}`,
    });
  }
}
