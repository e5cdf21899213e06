/** Puts what the user sets into the address: a form's fields as they change, and the zoom of the curves. */
import { charts } from '../figures.js';
import { changeQuery } from './router.js';
/** @import { Chart } from '../chart.js' */

const PAUSE_MS = { typing: 200, dragging: 60 };
/** A position in one list means nothing in another, and neither does a range of steps on an axis of time. */
const RESET = { always: { page: '', before: '' }, byAxis: { from: '', to: '' } };

/** @param {HTMLInputElement | HTMLSelectElement} field */
function valueOf(field) {
  const isUnticked = field instanceof HTMLInputElement && field.type === 'checkbox' && !field.checked;
  return isUnticked || field.value === field.dataset.default ? '' : field.value;
}

export function watchForms() {
  /** @type {Map<string, number>} */
  const timers = new Map();
  /** @type {EventTarget | undefined} The field whose typing or dragging already has its step in the history. */
  let continued;
  document.addEventListener('input', ({ target: field }) => {
    if (!(field instanceof HTMLInputElement || field instanceof HTMLSelectElement) || !field.name) return;
    const { name, type } = field;
    const changes = { ...RESET.always, ...(name === 'x' && RESET.byAxis), [name]: valueOf(field) };
    const isGradual = ['search', 'text', 'range'].includes(type);
    const submit = () => {
      if (!field.isConnected) return;
      changeQuery(changes, field !== continued);
      continued = isGradual ? field : undefined;
    };
    clearTimeout(timers.get(name));
    if (isGradual) timers.set(name, setTimeout(submit, PAUSE_MS[type === 'range' ? 'dragging' : 'typing']));
    else submit();
  });
  for (const type of ['focusin', 'popstate']) addEventListener(type, () => (continued = undefined));
  document.addEventListener('submit', (event) => event.preventDefault());
}

/**
 * The curves of metrics share one zoom, for which the server sends full detail.
 * @param {Chart} chart
 */
function sharesZoom({ data: { kind } }) {
  return kind === 'step' || kind === 'time';
}

function applyZoom() {
  const query = new URLSearchParams(location.search);
  const [from, to] = [parseFloat(query.get('from') ?? ''), parseFloat(query.get('to') ?? '')];
  const zoom = from < to ? { from, to } : undefined;
  for (const chart of [...charts.values()].filter(sharesZoom)) {
    if (chart.zoom?.from === zoom?.from && chart.zoom?.to === zoom?.to) continue;
    chart.zoom = zoom;
    chart.draw();
  }
}

export function watchZoom() {
  document.addEventListener('drawn', applyZoom);
  document.addEventListener('zoom', ({ target }) => {
    const chart = target instanceof Element ? charts.get(target) : undefined;
    if (!chart || !sharesZoom(chart)) return;
    changeQuery({ from: String(chart.zoom?.from ?? ''), to: String(chart.zoom?.to ?? '') }, true);
    applyZoom();
  });
}
