/** Keeps a log at its end. While the user has scrolled up or selected some of it, it is held as it is. */

const END_PIXELS = 8;

/** The logs that have been put at their end once. */
const started = new WeakSet();

/** @param {Element} element */
export function isHeldLog(element) {
  if (!element.matches('.follows') || !started.has(element)) return false;
  const selection = getSelection();
  const isSelected = selection?.isCollapsed === false && selection.containsNode(element, true);
  return isSelected || element.scrollHeight - element.scrollTop - element.clientHeight > END_PIXELS;
}

function currentLog() {
  return document.querySelector('.follows');
}

/** Call it before the page changes, and what it returns afterwards. */
export function keepFollowing() {
  const before = currentLog();
  const held = before && isHeldLog(before) ? before : undefined;
  return () => {
    const log = currentLog();
    if (!log || log === held) return;
    started.add(log);
    log.scrollTop = log.scrollHeight;
    log.classList.remove('held');
  };
}

/** @param {(query: Record<string, string>) => void} reload */
export function watchLog(reload) {
  let isPinned = false;
  const showHold = () => {
    const log = currentLog();
    const wasHeld = log?.classList.contains('held');
    if (!log || log.classList.toggle('held', isHeldLog(log)) === wasHeld) return;
    if (wasHeld) return reload(isPinned ? { launch: '' } : {});
    // While it is read, a newer launch must not take its place.
    isPinned = !new URLSearchParams(location.search).has('launch');
    if (isPinned) reload({ launch: log.getAttribute('data-launch') ?? '' });
  };
  document.addEventListener('scroll', showHold, { capture: true });
  document.addEventListener('selectionchange', showHold);
  document.addEventListener('click', ({ target }) => {
    if (!(target instanceof Element) || target.id !== 'follow') return;
    getSelection()?.removeAllRanges();
    const log = currentLog();
    log?.scrollTo({ top: log.scrollHeight });
  });
}
