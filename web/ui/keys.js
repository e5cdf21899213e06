/** Keyboard shortcuts. A control names its own in `aria-keyshortcuts`. */
import { all, closestTo } from './dom.js';

const ROW_LINKS = '.runs tbody .name, .entries a, .events .name';

/** @param {number} step */
function moveFocus(step) {
  const links = all(ROW_LINKS);
  const row = document.activeElement?.closest('tr, li');
  const focused = links.findIndex((link) => row?.contains(link));
  const current = focused < 0 ? links.findIndex(({ ariaCurrent }) => ariaCurrent) : focused;
  links[current < 0 ? 0 : current + step]?.focus();
}

/**
 * Returns whether the key means anything here.
 * @param {string} key
 */
function press(key) {
  if (key === 'j' || key === 'k') {
    moveFocus(key === 'j' ? 1 : -1);
    return true;
  }
  const scope = document.activeElement?.closest('tr') ?? document.getElementById('run-head');
  const control =
    key === 'x'
      ? scope?.querySelector('.tick input')
      : all('[aria-keyshortcuts]').find(({ ariaKeyShortcuts }) => ariaKeyShortcuts === key);
  if (!(control instanceof HTMLElement)) return false;
  if (control.matches('[type=search]')) control.focus();
  else control.click();
  return true;
}

export function watchKeys() {
  document.addEventListener('keydown', (event) => {
    const field = closestTo(event, 'select, input:is([type=search], [type=text])');
    if (field instanceof HTMLElement) {
      if (event.key !== 'Escape') return;
      // Escape would also clear a search.
      event.preventDefault();
      return field.blur();
    }
    // AltGr, which some layouts need for brackets, counts as Control and Alt.
    const isModified =
      (event.ctrlKey || event.altKey || event.metaKey) && !event.getModifierState('AltGraph');
    if (!isModified && press(event.key)) event.preventDefault();
  });
}
