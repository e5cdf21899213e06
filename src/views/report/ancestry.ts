/** The frozen inputs, then each stage with what it was made from and what it sealed. */
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import { chosenValues } from '../../plan/freeze-select.js';
import { fillCommand } from '../../plan/templates.js';
import { keptWorkOf, type KeptWork } from '../../projections/history/kept-work.js';
import { stageState } from '../../projections/run/rules.js';
import { counted, formatBytes } from '../format.js';
import { keptWorkLines, reuseText } from '../phrases.js';
import { html, type Markup } from './html.js';
import { badge, collapsible, digestText, elementId, message, type ReportedRun } from './parts.js';

const LANE = 14;
/** The middle of a row's first line. */
const NODE_Y = 19;
/** A larger graph would be unreadable, so only each stage's own list of needs is shown. */
const MAX_LANES = 10;
const MAX_GRAPHED_STAGES = 300;
const SHOWN_INPUTS = 8;

function file({ path, digest, kind, bytes }: Evidence, label?: string | false): Markup {
  return html`<li>
    <span class="path">${path}${kind === 'folder' && '/'} ${label && badge(label)}</span>
    <span class="size">${formatBytes(bytes)}</span>${digestText(digest)}
  </li>`;
}

function rails({ lane, joining, passing, continues }: GraphRow, lanes: number, state: string): Markup {
  const x = (each: number): number => (each + 0.5) * LANE;
  const down = (each: number, from: number): Markup =>
    html`<line x1="${x(each)}" x2="${x(each)}" y1="${from}" y2="100%" />`;
  return html`<svg class="rails" width="${lanes * LANE}" aria-hidden="true">
    ${passing.map((each) => down(each, 0))} ${continues && down(lane, NODE_Y)}
    ${joining.map((each) => html`<path d="M${x(each)} 0Q${x(each)} ${NODE_Y} ${x(lane)} ${NODE_Y}" />`)}
    <circle class="${state}" cx="${x(lane)}" cy="${NODE_Y}" r="4.5" />
  </svg>`;
}

function origins(stage: FrozenStage, chosen: ReadonlyMap<string, string>): Markup {
  const command = fillCommand(stage.run, (name) => chosen.get(name), false);
  const facts = {
    After: stage.needs.join(', '),
    Inputs: stage.inputs.join(', '),
    Command: !stage.select && html`<code>${[command].flat().join(' ')}</code>`,
  };
  return html`<dl>
    ${Object.entries(facts).map(
      ([name, fact]) =>
        fact &&
        html`<dt>${name}</dt>
          <dd>${fact}</dd>`,
    )}
  </dl>`;
}

export function keptView(kept: KeptWork): Markup {
  const [heading, ...sources] = keptWorkLines(kept);
  return html`<p class="note">
    ${message(heading)} ${sources.map((source) => html`<br />${message(source)}`)}
  </p>`;
}

function inputsView({ run, plan }: ReportedRun): Markup | false {
  const inputs = [...run.inputs.values()].map((input) =>
    file(input, plan.holdouts?.includes(input.path) && 'holdout'),
  );
  const list = html`<ul class="files">
    ${inputs}
  </ul>`;
  return (
    inputs.length > 0 &&
    collapsible(html`<b>${counted(inputs.length, 'frozen input')}</b>`, list, inputs.length <= SHOWN_INPUTS)
  );
}

export function ancestryView(reported: ReportedRun): Markup {
  const { run, plan, status } = reported;
  const graph = plan.stages.length <= MAX_GRAPHED_STAGES ? layOutGraph(plan.stages) : [];
  const lanes = Math.max(0, ...graph.map(({ lane }) => lane + 1));
  const chosen = new Map(chosenValues(run, plan));
  const rows = plan.stages.map((stage, index) => {
    const work = stageState(run, stage.name);
    const { outputs, selection } = work;
    const [state = 'pending', row] = [status.stages[index]?.state, graph[index]];
    const title = html`<b>${stage.name}</b> ${state !== 'sealed' && badge(state)}
      ${work.doubt && badge('in doubt')}
      ${work.reused && html`<span class="note">${reuseText(work.reused.made_by)}</span>`}
      ${selection && html`<span class="note">chose ${selection.chosen}</span>`}`;
    return html`<li id="${elementId('stage', reported.label, stage.name)}">
      ${row && lanes <= MAX_LANES && rails(row, lanes, state)}
      <div class="stage">
        ${collapsible(title, origins(stage, chosen))} ${keptWorkOf(run, work).map(keptView)}
        <ul class="files">
          ${outputs.map((output) => file(output, run.altered.has(output.path) && 'altered'))}
        </ul>
      </div>
    </li>`;
  });
  return html`<div class="inputs">${inputsView(reported)}</div>
    <ol class="ancestry">
      ${rows}
    </ol>
    <p class="note">
      Frozen plan ${digestText(run.plan)}. Open a stage for its command, and for what it was made from.
    </p>`;
}

interface GraphRow {
  readonly lane: number;
  /** The lanes that come down into its stage, and those that pass it by. */
  readonly joining: number[];
  readonly passing: number[];
  /** Whether a later stage needs it. */
  readonly continues: boolean;
}

type Stage = Pick<FrozenStage, 'name' | 'needs'>;

/** Drops each need that another need implies, since its line would add no information. */
function directNeeds(stages: readonly Stage[]): string[][] {
  const ancestors = new Map<string, Set<string>>();
  return stages.map(({ name, needs }) => {
    const implied = new Set(needs.flatMap((need) => [...(ancestors.get(need) ?? [])]));
    ancestors.set(name, new Set([...implied, ...needs]));
    return needs.filter((need) => !implied.has(need));
  });
}

/** Lays a plan's stages out as a graph that runs down the page, as `git log --graph` does. */
export function layOutGraph(stages: readonly Stage[]): GraphRow[] {
  const needs = directNeeds(stages);
  const lastUse = new Map(needs.flatMap((names, row) => names.map((name) => [name, row] as const)));
  const lanes: (string | null)[] = [];
  const lanesOf = (matches: (name: string) => boolean): number[] =>
    lanes.flatMap((name, lane) => (name !== null && matches(name) ? [lane] : []));
  return stages.map(({ name }, row) => {
    const joining = lanesOf((need) => needs[row]?.includes(need) === true);
    for (const ended of lanesOf((need) => lastUse.get(need) === row)) lanes[ended] = null;
    const passing = lanesOf(() => true);
    const lane = [...lanes, null].indexOf(null);
    const continues = lastUse.has(name);
    lanes[lane] = continues ? name : null;
    return { lane, joining, passing, continues };
  });
}
