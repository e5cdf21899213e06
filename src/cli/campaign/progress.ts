/** Progress of the work that these verbs do in their own process. */
import type { OnDownload } from '../../campaign/model/hub.js';
import type { OnProgress } from '../../campaign/teacher-cache.js';

const REDRAW_MS = 100;
const PLAIN_LINE_MS = 5000;
let shownAt = -Infinity;

function show(text: string, isLast: boolean): void {
  const { isTTY } = process.stderr;
  if (!isLast && performance.now() - shownAt < (isTTY ? REDRAW_MS : PLAIN_LINE_MS)) return;
  shownAt = performance.now();
  process.stderr.write(isTTY ? `\r\x1b[K${text}${isLast ? '\n' : ''}` : `${text}\n`);
}

export function windowProgress(task: string): OnProgress {
  return (done, total) => show(`${task}: ${done}/${total} windows`, done === total);
}

export const downloadProgress: OnDownload = (file, bytes, total) =>
  show(`fetching ${file}: ${Math.floor((100 * bytes) / total)}%`, bytes === total);
