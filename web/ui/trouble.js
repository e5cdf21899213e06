/** Shows whether the page is live, and why not. */
import { required } from './dom.js';

const TROUBLES = {
  token:
    'This browser has no token for tritium ui, or it was restarted with a new token. Open the link that it printed, and this tab reconnects too.',
  lost: 'The connection to tritium ui is lost, so this page may be out of date. It reconnects by itself.',
};

/** @typedef {keyof typeof TROUBLES} Trouble */

/** @type {{ page?: Trouble, stream?: Trouble }} */
const troubles = {};
/** @type {boolean | undefined} */
let hasDaemon;

/**
 * @param {HTMLElement} element
 * @param {string} text
 */
function say(element, text) {
  // A screen reader repeats whatever is set.
  if (element.textContent !== text) element.textContent = text;
}

function show() {
  const trouble = troubles.page ?? troubles.stream;
  const [banner, light] = [required('#trouble'), required('#connection')];
  banner.hidden = !trouble;
  say(banner, trouble ? TROUBLES[trouble] : '');
  if (!trouble && hasDaemon === undefined) return;
  say(light, trouble ? 'Reconnecting' : hasDaemon ? 'Live' : 'Live, no daemon');
  light.className = `key ${trouble ? 'warning' : hasDaemon ? 'good' : ''}`;
}

/**
 * @param {keyof typeof troubles} source
 * @param {Trouble | undefined} trouble
 */
export function showTrouble(source, trouble) {
  troubles[source] = trouble;
  show();
}

/** @param {boolean} isRunning */
export function showDaemon(isRunning) {
  hasDaemon = isRunning;
  showTrouble('stream', undefined);
}
