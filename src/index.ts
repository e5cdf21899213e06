/** The public API: submit, follow and query. docs/library.md has an example. */
export { verifyBundle, type BundleOptions } from './audit/bundle/verify.js';
export type { Origin } from './audit/ancestry/origin.js';
export type { Verification } from './audit/findings.js';
export { Client, type FollowOptions, type SubmitOptions } from './client/client.js';
export { findGarbage, findUnneededCopies, type GarbageQuery } from './client/find-garbage.js';
export { LedgerReader, type StatusQuery } from './client/ledger-reader.js';
export type { RunGarbage, StoreGarbage } from './evidence/gc/garbage.js';
export { EXIT_STATUS, TritiumError, type Failure, type FailureKind } from './errors.js';
export type { FrozenPlan, Submission } from './events/frozen-plan.js';
export type { Selection } from './events/selection.js';
export type { ResumeFile, SpoolLine } from './events/spool.js';
export type { EventType, LedgerEvent } from './events/vocabulary.js';
export { planSubmission } from './plan/load.js';
export type { Forecast } from './projections/history/forecast.js';
export type { AttemptStatus, RunStatus, StageStatus } from './projections/status.js';
