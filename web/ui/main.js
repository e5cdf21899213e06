/** The script of `tritium ui`. The server draws every view, and this keeps the shown one live. */
import { all, closestTo, required } from './dom.js';
import { watchForms, watchZoom } from './forms.js';
import { watchKeys } from './keys.js';
import { keepFollowing, watchLog } from './log.js';
import { announce, refresh, refreshWith, startRouter } from './router.js';
import { listen } from './stream.js';
import { watchTheme } from './theme.js';
import { watchTicks } from './ticks.js';
import { fetchWithToken } from './token.js';
import { showDaemon, showTrouble } from './trouble.js';
/** @import { News } from './stream.js' */

/** Ages such as "5m ago" move on without any event. */
const AGES_MS = 60_000;
const COPIED_MS = 1500;

/** @param {News} news */
function hear(news) {
  if (news === 'lost') {
    showTrouble('stream', 'lost');
    // Unlike the stream, a fetch can tell a refused token from a server that is gone.
    return refresh();
  }
  showDaemon(news.daemon);
  const shown = required('main').dataset.runs?.split(' ');
  if (news.runs === 'all' || news.runs.some((id) => shown?.includes(id) ?? true)) refresh();
}

/** @param {Element} button */
async function copyCommand(button) {
  const command = required('code', button.parentElement ?? document);
  getSelection()?.selectAllChildren(command);
  // Only a secure context has a clipboard. Elsewhere the command stays selected.
  if (!isSecureContext) return;
  await navigator.clipboard.writeText(command.textContent);
  button.textContent = 'Copied';
  setTimeout(() => (button.textContent = 'Copy'), COPIED_MS);
}

/** @param {MouseEvent} event */
function pressButton(event) {
  const copy = closestTo(event, '.copy');
  if (copy) void copyCommand(copy);
  const path = closestTo(event, '[data-post]:not([aria-disabled=true])')?.getAttribute('data-post');
  if (path) fetchWithToken(path, { method: 'POST' }).then(refresh, refresh);
}

function markCurrentLink() {
  const { view = '' } = required('main').dataset;
  for (const link of all('#to-runs, #to-compare'))
    link.ariaCurrent = link.id === `to-${view}` ? 'page' : null;
}

watchTheme();
startRouter();
watchForms();
watchZoom();
watchTicks();
watchKeys();
watchLog(refreshWith);
document.addEventListener('click', pressButton);
document.addEventListener('shown', markCurrentLink);
document.addEventListener('toggle', () => void announce(), { capture: true });
document.addEventListener('visibilitychange', refresh);
setInterval(refresh, AGES_MS);
keepFollowing()();
void announce();
listen(hear);
// The page may have changed between being drawn and this tab hearing of changes.
refresh();
