/**
 * Hears from the server what has changed. A browser opens only six connections to a host, so one visible tab holds
 * the stream and passes its messages on to the others.
 */
import { HEARTBEAT_MS, STREAM } from '../../src/ui/routes.js';
import { storedToken } from './token.js';
/** @import { Change } from '../../src/ui/routes.js' */

const RETRY_MS = 1000;
const SILENCE_MS = 3 * HEARTBEAT_MS;

/** @typedef {Change | 'lost'} News */

/**
 * Reads the stream until it breaks or goes silent.
 * @param {(change: Change) => void} hear
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
function readStream(hear, signal) {
  return new Promise((resolve) => {
    // An EventSource cannot send a header.
    const source = new EventSource(`${STREAM}?token=${storedToken()}`);
    const end = () => {
      source.close();
      clearTimeout(silence);
      signal.removeEventListener('abort', end);
      resolve();
    };
    let silence = setTimeout(end, SILENCE_MS);
    let isFirst = true;
    signal.addEventListener('abort', end);
    source.addEventListener('error', end);
    source.addEventListener('message', ({ data }) => {
      clearTimeout(silence);
      silence = setTimeout(end, SILENCE_MS);
      /** @type {unknown} */
      const parsed = JSON.parse(String(data));
      const change = /** @type {Change} */ (parsed);
      // Anything may have changed while nobody listened.
      hear(isFirst ? { ...change, runs: 'all' } : change);
      isFirst = false;
    });
  });
}

/** @param {(news: News) => void} hear */
export function listen(hear) {
  const channel = new BroadcastChannel('changes');
  /** @type {News | undefined} The last news, while this tab holds the stream. */
  let latest;
  /** @param {News} news */
  const share = (news) => {
    latest = news;
    channel.postMessage(news);
    hear(news);
  };
  channel.addEventListener('message', (/** @type {MessageEvent<News | 'joined'>} */ { data }) => {
    if (data !== 'joined') hear(data);
    else if (latest) channel.postMessage(latest === 'lost' ? latest : { ...latest, runs: [] });
  });

  /** @param {AbortSignal} signal */
  const hold = async (signal) => {
    const isWanted = () => !signal.aborted;
    while (isWanted()) {
      await readStream(share, signal);
      if (!isWanted()) break;
      share('lost');
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    latest = undefined;
  };
  let turn = new AbortController();
  const join = () => {
    turn.abort();
    if (document.hidden) return;
    const { signal } = (turn = new AbortController());
    channel.postMessage('joined');
    // Only a secure context has locks. Elsewhere each visible tab has its own stream.
    if (!isSecureContext) return void hold(signal);
    navigator.locks.request('stream', { signal }, () => hold(signal)).catch(() => undefined);
  };
  document.addEventListener('visibilitychange', join);
  join();
}
