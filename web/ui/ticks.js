/** The runs that are ticked for a comparison. They last as long as the tab, across searches and pages. */
import { pathOf } from '../../src/ui/routes.js';
import { all, closestTo, required } from './dom.js';

const STORED = 'ticked';

/** @type {unknown} */
const stored = JSON.parse(sessionStorage.getItem(STORED) ?? '[]');
let ticked = new Set(Array.isArray(stored) ? stored.map(String) : []);

function rowBoxes() {
  return all('.tick input[value]').filter((box) => box instanceof HTMLInputElement);
}

function showTicks() {
  const { view } = required('main').dataset;
  if (view === 'compare') ticked = new Set(all('[data-key]').map((row) => row.dataset.key ?? ''));
  sessionStorage.setItem(STORED, JSON.stringify([...ticked]));
  const boxes = rowBoxes();
  for (const box of boxes) box.checked = ticked.has(box.value);
  const every = document.getElementById('tick-all');
  if (every instanceof HTMLInputElement) {
    every.checked = boxes.every(({ checked }) => checked);
    every.indeterminate = !every.checked && boxes.some(({ checked }) => checked);
  }
  for (const link of all('#to-compare, #ticked a'))
    link.setAttribute('href', pathOf('compare', { run: [...ticked] }));
  Object.assign(required('#to-compare .count'), { textContent: ticked.size, hidden: ticked.size === 0 });
  required('#ticked span').textContent = `${ticked.size} ticked`;
  required('#ticked').hidden = ticked.size === 0 || view !== 'runs';
}

export function watchTicks() {
  document.addEventListener('shown', showTicks);
  document.addEventListener('change', (event) => {
    const box = closestTo(event, '.tick input');
    if (!(box instanceof HTMLInputElement)) return;
    for (const { value } of box.id === 'tick-all' ? rowBoxes() : [box])
      ticked[box.checked ? 'add' : 'delete'](value);
    showTicks();
  });
  required('#ticked button').addEventListener('click', () => {
    ticked.clear();
    showTicks();
  });
}
