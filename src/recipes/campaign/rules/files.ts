/** The names of the files that a campaign keeps in `checkpoint_dir`. */

export const SIDECAR_FILE = 'campaign-plan.json';
/** The hex digest of each teacher window, one per line. */
export const WINDOW_DIGESTS_FILE = 'teacher-windows.txt';
/** The windows that the teacher wrote, and the file that they are appended to. */
export const TEXT_FILE = 'teacher-text.ttxt';
export const TEXT_DRAFT_FILE = 'teacher-text.draft';
/** The student after calibration, by quantiser. */
export const START_FILES = { ladder: 'calibrated.tlst', blocks: 'calibrated.tbst' } as const;
/** A copy of the newest checkpoint's manifest, for programs that do not read the ledger. */
export const MANIFEST_FILE = 'manifest.tdcp';
/** Matches the manifest and shards of any checkpoint. */
export const STEP_FILE = /^step_\d+_(shard_\d+|manifest)\.tdcp$/;
