/** Typed look-ups in the page. */

/**
 * Returns an element that every page has.
 * @param {string} selector
 * @param {ParentNode} root
 */
export function required(selector, root = document) {
  const found = root.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} selector */
export function all(selector) {
  return [...document.querySelectorAll(selector)].filter((each) => each instanceof HTMLElement);
}

/**
 * @param {Event} event
 * @param {string} selector
 */
export function closestTo({ target }, selector) {
  return target instanceof Element ? target.closest(selector) : null;
}
