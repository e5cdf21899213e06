/** Loads views without a reload, and keeps the shown one current. It fires `shown` at the document after each. */
import { drawFigures } from '../figures.js';
import { closestTo } from './dom.js';
import { keepFollowing } from './log.js';
import { patchPage, replacePage } from './patch.js';
import { fetchWithToken, isLocked, storeToken } from './token.js';
import { showTrouble } from './trouble.js';
/** @import { Cause } from './patch.js' */

const RETRY_MS = 2000;
/** After a load the page rests for as long as it took, up to this, so that a slow server is not kept busy. */
const MAX_REST_MS = 1000;

let shownPath = location.pathname;
/** @type {AbortController | undefined} */
let loading;
let isStale = false;
let retry = 0;

/**
 * Returns whether the page was shown.
 * @param {Cause} cause
 * @param {AbortSignal} signal
 */
async function fetchAndShow(cause, signal) {
  const url = new URL(location.href);
  const response = await fetchWithToken(url, { signal }).catch(() => undefined);
  const text = await response?.text().catch(() => undefined);
  if (signal.aborted) return false;
  if (text === undefined || !response?.headers.get('content-type')?.startsWith('text/html')) {
    showTrouble('page', response?.status === 401 ? 'token' : 'lost');
    clearTimeout(retry);
    retry = setTimeout(refresh, RETRY_MS);
    return false;
  }
  showTrouble('page', undefined);
  const page = new DOMParser().parseFromString(text, 'text/html');
  const follow = keepFollowing();
  if (url.pathname === shownPath && !isLocked()) patchPage(page, cause);
  else replacePage(page);
  shownPath = url.pathname;
  follow();
  await announce();
  return true;
}

/** Lets the rest of the script act on what is shown, and draws its charts. */
export async function announce() {
  document.dispatchEvent(new Event('shown'));
  await drawFigures();
  document.dispatchEvent(new Event('drawn'));
}

/**
 * Loads the address, in place of any load under way.
 * @param {Cause} cause
 * @param {() => void} [afterwards]
 */
async function load(cause, afterwards) {
  loading?.abort();
  const own = (loading = new AbortController());
  const began = performance.now();
  isStale = false;
  document.body.classList.toggle('loading', cause !== 'update');
  try {
    if (await fetchAndShow(cause, own.signal)) afterwards?.();
  } finally {
    if (loading === own) document.body.classList.remove('loading');
    setTimeout(
      () => {
        if (loading !== own) return;
        loading = undefined;
        if (isStale) refresh();
      },
      Math.min(MAX_REST_MS, performance.now() - began),
    );
  }
}

/** Brings the page up to date, after any load under way. A hidden tab waits until it is looked at. */
export function refresh() {
  isStale = true;
  if (!loading && !document.hidden) void load('update');
}

/** @param {URL} url */
function push(url) {
  history.replaceState({ top: scrollY }, '');
  history.pushState(null, '', url);
}

function scrollToHash() {
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

/** @param {URL} url */
function visit(url) {
  const isOtherView = url.pathname !== location.pathname;
  const isOtherPage = url.searchParams.get('page') !== new URL(location.href).searchParams.get('page');
  if (url.href !== location.href) push(url);
  void load('link', () => {
    if (isOtherView || isOtherPage) scrollTo(0, 0);
    scrollToHash();
  });
}

/**
 * Returns the address with another query. An empty value removes its key.
 * @param {Record<string, string>} changes
 */
function addressWith(changes) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value === '') url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  return url;
}

/**
 * @param {Record<string, string>} changes
 * @param {boolean} isNewStep Whether Back should undo this change by itself.
 */
export function changeQuery(changes, isNewStep) {
  const url = addressWith(changes);
  if (url.href === location.href) return;
  if (isNewStep) push(url);
  else history.replaceState(history.state, '', url);
  void load('form');
}

/**
 * Changes the query without a step for Back, and updates the page as any news would.
 * @param {Record<string, string>} changes
 */
export function refreshWith(changes) {
  history.replaceState(history.state, '', addressWith(changes));
  refresh();
}

/** @param {MouseEvent} event */
function followLink(event) {
  const href = closestTo(event, 'a[href]')?.getAttribute('href');
  if (!href || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const url = new URL(href, location.href);
  if (!href.startsWith('#')) return visit(url);
  push(url);
  scrollToHash();
}

function restoreScroll() {
  /** @type {unknown} */
  const state = history.state;
  if (state instanceof Object && 'top' in state) scrollTo(0, Number(state.top));
  else scrollToHash();
}

/** Loads the address, and scrolls to where the user had left it. */
function revisit() {
  /** @type {unknown} */
  const state = history.state;
  void load('link', () => {
    history.replaceState(state, '');
    restoreScroll();
  });
}

export function startRouter() {
  storeToken();
  // The token must not go into links that are shared.
  history.replaceState(history.state, '', addressWith({ token: '' }));
  history.scrollRestoration = 'manual';
  if (isLocked()) revisit();
  else restoreScroll();
  document.addEventListener('scrollend', () => history.replaceState({ top: scrollY }, ''));
  document.addEventListener('click', followLink);
  addEventListener('popstate', revisit);
}
