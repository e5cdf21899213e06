/** Compiles a written `select` into a rule that names each candidate's files. */
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import { MAX_CANDIDATES, type Candidate, type FrozenSelect, type MetricSource } from '../events/selection.js';
import { suggest } from '../formats/suggest.js';
import { contains } from '../platform/files/paths.js';
import { oncePerPlan, stageState } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import { problemAt, type KeyPath } from './problems.js';
import type { WrittenSelect } from './schema.js';
import { TemplateError, type Lookup } from './templates.js';
import {
  fillCommandAt,
  fillEnvironment,
  fillText,
  templateLookup,
  tidyPath,
  type Unrolled,
} from './unroll.js';

/** Splits `a.b`, or a JSON Pointer for keys that hold dots. */
function parseKeys(text: string): string[] {
  if (!text.startsWith('/')) return text === '' ? [] : text.split('.');
  const escaped = text.slice(1).split('/');
  return escaped.map((key) => key.replaceAll('~1', '/').replaceAll('~0', '~'));
}

function onlyOutput({ name, outputs }: FrozenStage, place: KeyPath): string {
  const json = outputs.filter(({ path }) => path.endsWith('.json'));
  const [only, other] = json.length > 0 ? json : outputs;
  if (only && !other) return only.path;
  throw problemAt(place, `stage ${name} does not have just one JSON output; write the figure as FILE#KEY`);
}

function figureInFile(text: string, all: readonly Unrolled[], place: KeyPath): MetricSource {
  const hash = text.indexOf('#');
  const [path, keys] = [tidyPath(text.slice(0, hash)), parseKeys(text.slice(hash + 1))];
  const owner = all.find(({ stage }) => stage.outputs.some((output) => contains(output.path, path)));
  if (owner) return { stage: owner.stage.name, path, keys };
  throw problemAt(place, `${path} is no stage's output, so it is never sealed; add it to \`outputs\``);
}

function resolveFigure(
  written: string,
  { stage, known }: Unrolled,
  all: readonly Unrolled[],
  place: KeyPath,
): MetricSource {
  const text = fillText(written, place, known);
  if (text.includes('#')) return figureInFile(text, all, place);
  return { stage: stage.name, path: onlyOutput(stage, place), keys: parseKeys(text) };
}

function stagesNamed(name: string, all: readonly Unrolled[], place: KeyPath): Unrolled[] {
  const members = all.filter(({ group, stage }) => group === name || stage.name === name);
  if (members.length > 0) return members;
  const groups = [...new Set(all.map(({ group }) => group))];
  throw problemAt(place, `there is no stage ${name}; ${suggest(name, groups)}`);
}

function resolveBaseline(
  written: string,
  like: MetricSource,
  all: readonly Unrolled[],
  place: KeyPath,
): MetricSource {
  if (written.includes('#')) return figureInFile(written, all, place);
  const [only, other] = stagesNamed(written, all, place);
  if (!only || other) throw problemAt(place, `${written} is several stages; name one of them`);
  return { stage: only.stage.name, path: onlyOutput(only.stage, place), keys: like.keys };
}

function freezeRule(
  written: WrittenSelect,
  { known }: Unrolled,
  all: readonly Unrolled[],
  place: KeyPath,
): FrozenSelect {
  const { among, goal, figure, provided } = written;
  const members = new Set(
    among.flatMap((name, item) => {
      const itemPlace = [...place, 'among', item];
      return stagesNamed(fillText(name, itemPlace, known), all, itemPlace);
    }),
  );
  if (members.size > MAX_CANDIDATES)
    throw problemAt(
      [...place, 'among'],
      `makes ${members.size} candidates; the maximum is ${MAX_CANDIDATES}`,
    );
  const candidates = [...members].map((member) => ({
    name: member.stage.name,
    values: Object.fromEntries(member.values),
    score: resolveFigure(figure, member, all, [...place, goal]),
    second: provided ? resolveFigure(provided.figure, member, all, [...place, 'provided', 'figure']) : null,
  }));
  const like = candidates[0]?.second;
  if (!provided || !like) return { goal, candidates, provided: null };
  const baselinePlace = [...place, 'provided', 'baseline'];
  const baseline = resolveBaseline(
    fillText(provided.baseline, baselinePlace, known),
    like,
    all,
    baselinePlace,
  );
  return { goal, candidates, provided: { baseline, side: provided.side, margin: provided.margin } };
}

export function selectionFigures({ candidates, provided }: FrozenSelect): MetricSource[] {
  const all = [...candidates.flatMap(({ score, second }) => [score, second]), provided?.baseline];
  return all.filter((figure) => figure !== null && figure !== undefined);
}

/** Freezes a `select` stage's rule, and makes it need every stage whose outputs the rule reads. */
export function withSelection(each: Unrolled, all: readonly Unrolled[]): Unrolled {
  const { stage, place, written } = each;
  if (!written.select) return each;
  const select = freezeRule(written.select, each, all, [...place, 'select']);
  const sources = new Set(selectionFigures(select).map((figure) => figure.stage));
  // Whether a candidate is passed over decides the choice too, even if another stage wrote its figures.
  if (all.some((other) => other.stage.optional)) for (const { name } of select.candidates) sources.add(name);
  return { ...each, stage: { ...stage, select, needs: [...stage.needs, ...sources] } };
}

/** What `{{choose}}` and `{{choose.step}}` stand for once this candidate has been chosen. */
function templateValues(select: string, { name, values }: Candidate): [string, string][] {
  const own = Object.entries(values).map(([key, value]): [string, string] => [`${select}.${key}`, value]);
  return [[select, name], ...own];
}

/** Tries a stage's templates with every candidate, so that filling them cannot fail at launch. */
export function checkChoiceTemplates(
  { stage, place }: Unrolled,
  select: FrozenStage,
  isChosen: boolean,
): void {
  if (!JSON.stringify([stage.run, stage.check, stage.env]).includes('{{')) return;
  for (const candidate of select.select?.candidates ?? []) {
    const known = templateLookup(new Map(templateValues(select.name, candidate)), []);
    const lookup: Lookup = (name) => {
      if (name.split('.')[0] !== select.name) return undefined;
      if (isChosen) return known(name);
      throw new TemplateError(
        `{{${name}}} is not known before ${select.name} is sealed; add it to \`needs\``,
      );
    };
    fillCommandAt(stage.run, lookup, [...place, 'run']);
    if (stage.check !== null) fillCommandAt(stage.check, lookup, [...place, 'check']);
    fillEnvironment(stage.env, lookup, place);
  }
}

const selectStages = oncePerPlan(({ stages }) => stages.filter(({ select }) => select));

/** The template values that the run's selections have set so far. */
export function chosenValues(run: RunState, plan: FrozenPlan): [string, string][] {
  return selectStages(plan).flatMap(({ name, select }) => {
    const chosen = select?.candidates.find((each) => each.name === stageState(run, name).selection?.chosen);
    return chosen ? templateValues(name, chosen) : [];
  });
}
