/** Makes the page match a newer one, and leaves what the user has done to it: scroll, focus, selection, open sections. */
import { Idiomorph } from 'idiomorph';
import { required } from './dom.js';
import { isHeldLog } from './log.js';

/** @typedef {'update' | 'form' | 'link'} Cause */

/**
 * @param {Node} node
 * @param {Cause} cause
 */
function isLeftAlone(node, cause) {
  if (!(node instanceof Element)) return false;
  // A chart draws into these itself.
  if (node.matches('.plot, .tools, .copy')) return true;
  return cause === 'update' && (isHeldLog(node) || isOpenList(node));
}

/**
 * Changing its options would close a list. A browser that cannot say whether one is open leaves the focused one.
 * @param {Element} element
 */
function isOpenList(element) {
  return (
    element instanceof HTMLSelectElement &&
    element.matches(CSS.supports('selector(:open)') ? ':open' : ':focus')
  );
}

/**
 * @param {string} name
 * @param {Element} element
 * @param {Cause} cause
 */
function isUsersAttribute(name, element, cause) {
  if (name === 'open' || name === 'aria-pressed') return true;
  if (!(element instanceof HTMLInputElement)) return false;
  if (name === 'checked') return element.closest('.tick') !== null;
  // The slider of events keeps to its end while a run grows, unless it is being dragged.
  const isInUse = element.type === 'range' && cause === 'update' ? ':active' : ':focus';
  return name === 'value' && cause !== 'link' && element.matches(isInUse);
}

/**
 * @param {Document} page
 * @param {Cause} cause
 */
export function patchPage(page, cause) {
  document.title = page.title;
  // It returns a promise only when it is asked to wait for a <head>.
  void Idiomorph.morph(required('main'), required('main', page), {
    callbacks: {
      beforeNodeMorphed: (node) => !isLeftAlone(node, cause),
      beforeAttributeUpdated: (name, element) => !isUsersAttribute(name, element, cause),
    },
  });
}

/**
 * Shows another view. The focus stays on a control that both have, such as a tab.
 * @param {Document} page
 */
export function replacePage(page) {
  const focused = document.activeElement?.id ?? '';
  document.title = page.title;
  required('main').replaceWith(required('main', page));
  ((focused ? document.getElementById(focused) : null) ?? required('main')).focus({ preventScroll: true });
}
