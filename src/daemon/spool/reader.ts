/** Reads a launch's spool in whole lines. Each event holds the offset after its line, so each line counts once. */
import { closeSync, existsSync, fstatSync, openSync, readSync } from 'node:fs';
import type { Draft } from '../../events/vocabulary.js';
import { launchFiles } from '../../platform/run-folder.js';
import type { Launch } from '../../projections/run/state.js';
import { parseSpoolLine, rejection } from '../../protocol/spool-lines.js';
import { haltRequested } from '../../scheduler/requests/halt.js';
import type { RunContext } from '../context.js';
import { spoolMask } from '../secrets.js';

const MAX_LINE_BYTES = 4 << 20;
/** Enough for a whole commit of usual lines. */
const USUAL_READ_BYTES = 256 << 10;
const LINES_PER_COMMIT = 2000;
const NEWLINE = 0x0a;

/** Reads a spool from an offset. The size comes from the open file, since NFS may answer a `stat` from its cache. */
function readFrom(path: string, offset: number): Buffer {
  if (!existsSync(path)) return Buffer.alloc(0);
  const fd = openSync(path, 'r');
  try {
    const unread = Math.max(0, fstatSync(fd).size - offset);
    const readUpTo = (max: number): Buffer => {
      const bytes = Buffer.allocUnsafe(Math.min(unread, max));
      return bytes.length > 0 ? bytes.subarray(0, readSync(fd, bytes, 0, bytes.length, offset)) : bytes;
    };
    const usual = readUpTo(USUAL_READ_BYTES);
    // An object that a newline follows is sure to make an event, and so to move the offset.
    const isEnough = unread <= USUAL_READ_BYTES || usual.includes('}\n');
    return isEnough ? usual : readUpTo(MAX_LINE_BYTES);
  } finally {
    closeSync(fd);
  }
}

/** Commits one batch of lines, and returns whether it found any. With `ended`, an unfinished line is rejected. */
export function readSpool(runContext: RunContext, launch: Launch, ended: boolean): boolean {
  const { ledger, run } = runContext;
  if (launch.role !== 'stage') return false;
  const bytes = readFrom(launchFiles(run, launch.launch).spool, launch.spoolOffset);
  if (bytes.length === 0) return false;
  const mask = spoolMask(runContext, bytes);
  const rules = runContext.recipes.get(run.recipe);
  const context = {
    records: rules?.records,
    folder: run.folder,
    putBlob: (text: string) => ledger.store.blobs.put(text),
  };
  const originAt = (end: number) => ({
    stage: launch.name,
    launch: launch.launch,
    offset: launch.spoolOffset + end,
  });
  const drafts: Draft[] = [];
  let start = 0;
  let lines = 0;
  for (let end; lines++ < LINES_PER_COMMIT && (end = bytes.indexOf(NEWLINE, start)) >= 0; start = end + 1) {
    const line = bytes.toString('utf8', start, end).trim();
    if (line !== '') drafts.push(parseSpoolLine(mask(line), originAt(end + 1), context));
  }
  if (drafts.length === 0 && start > 0 && (lines > LINES_PER_COMMIT || bytes.length === MAX_LINE_BYTES)) {
    // Only an event moves the offset, and without one these would be read again at every poll.
    drafts.push(rejection(originAt(start), 'it is blank, as are all since the last event'));
  } else if (drafts.length === 0 && bytes.length === MAX_LINE_BYTES) {
    drafts.push(rejection(originAt(bytes.length), `it is longer than ${MAX_LINE_BYTES} bytes`));
  } else if (drafts.length === 0 && ended && start < bytes.length) {
    drafts.push(rejection(originAt(bytes.length), 'it does not end in a newline'));
  }
  const asksToPause = drafts.some(
    ({ type, data }) => type === 'stage.record' && data.kind === rules?.pauseRecord,
  );
  if (asksToPause && !run.halting) drafts.push(haltRequested(run, 'paused'));
  // Only the newest progress of a batch matters.
  const newestProgress = drafts.findLast(({ type }) => type === 'stage.progress');
  ledger.append(
    run,
    drafts.filter((draft) => draft.type !== 'stage.progress' || draft === newestProgress),
  );
  return drafts.length > 0;
}
