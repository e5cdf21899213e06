/** A run's frozen sources, and its outputs with their ancestry. Each is a list beside the chosen file. */
import type { Lineage } from '../../audit/lineage.js';
import type { Step } from '../../audit/ancestry/ancestry.js';
import { doubtCause } from '../../projections/run/doubt.js';
import { pathOf, type OutputsAnswer, type Queries, type SourcesAnswer } from '../../ui/api.js';
import { environmentText } from '../environment.js';
import { formatBytes } from '../format.js';
import { commandText } from '../phrases.js';
import { keptView } from '../report/ancestry.js';
import { html, type Content, type Markup } from '../report/html.js';
import { badge, digestText, elementId, utc } from '../report/parts.js';
import { pager, runLink, searchField } from './controls.js';
import { NOT_SHOWN, numberedLines } from './lines.js';

function entry(href: string, path: string, isChosen: boolean, detail: Content): Markup {
  return html`<li>
    <a id="${elementId('file', path)}" href="${href}" ${isChosen && html`aria-current="true"`}
      ><span>${path}</span>${detail}</a
    >
  </li>`;
}

export function sourcesView(query: Queries['sources'], answer: SourcesAnswer): Markup {
  const { status, files, file } = answer;
  const pathWith = (changes: Queries['sources']): string =>
    pathOf('sources', { ...query, ...changes }, status.id);
  const entries = files.map(({ path, reason }) =>
    entry(
      pathWith({ path }),
      path,
      path === file?.path,
      (reason === 'secret' || reason === 'holdout') && badge(reason),
    ),
  );
  return html`<div class="browser" id="sources">
    <div class="card">
      <form class="toolbar" id="source-filters" role="search">${searchField(query.q, 'Find a file')}</form>
      <ul class="entries">
        ${entries}
      </ul>
      ${files.length === 0 && html`<p class="note">${query.q ? 'No file matches.' : 'It has no frozen sources.'}</p>`}
      ${pager(answer, (page) => pathWith({ page }))}
    </div>
    ${
      file &&
      html`<div class="card" id="${elementId('source', file.path)}">
        <div class="line">
          <h3>${file.path}</h3>
          <span class="end">${file.digest !== null && digestText(file.digest)}</span>
        </div>
        ${file.text === null ? html`<p class="note">${file.reason && NOT_SHOWN[file.reason]}</p>` : numberedLines(file.text)}
      </div>`
    }
  </div>`;
}

function digestList(files: readonly { path: string; digest: string; after?: Content }[]): Markup | false {
  return (
    files.length > 0 &&
    html`<ul class="files">
      ${files.map(({ path, digest, after }) => html`<li><span class="path">${path} ${after}</span>${digestText(digest)}</li>`)}
    </ul>`
  );
}

function stepView(step: Step, steps: ReadonlyMap<number, Step>): Markup {
  const { seq, run, command, chose, doubt, environment } = step;
  const linkTo = (other: number): Markup =>
    html`<a href="#step-${other}">${steps.get(other)?.stage ?? `event ${other}`}</a> `;
  const inputs = step.inputs.map((input) => ({
    ...input,
    after: input.made_by !== null && html`<span class="note">from ${linkTo(input.made_by)}</span>`,
  }));
  const facts = {
    Reused: step.reused !== null && linkTo(step.reused),
    Ran: step.reused === null && chose === null && html`<code>${commandText(command)}</code>`,
    Chose: chose,
    After: step.needs.length > 0 && step.needs.map(linkTo),
    In: environment && environmentText(environment),
    Read: digestList(inputs),
    Made: digestList(step.outputs),
    [doubt?.accepted ? 'Accepted' : 'In doubt']: doubt && doubtCause(doubt.paths, doubt.reason, 'it'),
  };
  return html`<li class="stage" id="step-${seq}">
    <b>${step.stage}</b>
    <span class="note"
      >of ${runLink(run, step.run_name)}, <a href="${pathOf('run', { at: seq }, run)}">event ${seq}</a>,
      ${utc(step.at)}</span
    >
    <dl>
      ${Object.entries(facts).map(
        ([name, fact]) =>
          fact &&
          html`<dt>${name}</dt>
            <dd>${fact}</dd>`,
      )}
    </dl>
    ${step.kept.map(keptView)}
  </li>`;
}

function lineageView({ steps, sightings }: Lineage, own: string): Markup {
  const bySeq = new Map(steps.map((step) => [step.seq, step]));
  const users = new Map(
    sightings.filter(({ run }) => run !== own).map(({ run, run_name }) => [run, run_name]),
  );
  const links = [...users].map(
    ([run, name], index) => html`${index > 0 && ', '}<a href="${pathOf('run', {}, run)}">${name}</a>`,
  );
  return html`<ol class="lineage">
      ${steps.map((step) => stepView(step, bySeq))}
    </ol>
    ${links.length > 0 && html`<p class="note">It is an input of ${links}.</p>`}`;
}

function chosenOutput(query: Queries['outputs'], { status, outputs, chosen }: OutputsAnswer): Markup {
  const output = outputs.find(({ path }) => path === chosen?.path);
  if (!chosen || !output)
    return html`<p class="card empty">Choose an output to see its files and what it was made from.</p>`;
  return html`<div class="card" id="${elementId('output', output.path)}">
    <div class="line">
      <h3>${output.path}</h3>
      ${output.altered && badge('altered')}
      <span class="size end">${formatBytes(output.bytes)}</span>${digestText(output.digest)}
    </div>
    ${output.kind === 'folder' && digestList(chosen.files)}
    ${pager(chosen, (page) => pathOf('outputs', { ...query, path: output.path, page }, status.id))}
    <h4>Its ancestry, newest first</h4>
    ${chosen.lineage ? lineageView(chosen.lineage, status.id) : html`<p class="note" role="status">Tracing it through the ledger…</p>`}
  </div>`;
}

export function outputsView(query: Queries['outputs'], answer: OutputsAnswer): Markup {
  const { status, outputs, chosen } = answer;
  if (outputs.length === 0) return html`<p class="card empty">No output has been sealed.</p>`;
  const entries = outputs.map(({ path, bytes, altered }) =>
    entry(
      pathOf('outputs', { at: query.at, path }, status.id),
      path,
      path === chosen?.path,
      altered ? badge('altered') : html`<span class="size">${formatBytes(bytes)}</span>`,
    ),
  );
  return html`<div class="browser" id="outputs">
    <div class="card">
      <ul class="entries">
        ${entries}
      </ul>
    </div>
    ${chosenOutput(query, answer)}
  </div>`;
}
