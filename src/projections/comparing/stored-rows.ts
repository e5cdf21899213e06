/** A run's row as the archive holds it. Changing what a row has needs a new `SNAPSHOT_VERSION`. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Measurement } from '../../events/values.js';
import { blake3Hex } from '../../proofs/chain.js';
import type { RunState } from '../run/state.js';
import { assumedLiveness, statusOf } from '../status.js';
import type { Param, Params } from './params.js';
import { runRow, type RunRow } from './rows.js';

const NAMES_DIGEST_LENGTH = 22;

type Fields = [
  ...[id: string, name: string, folder: string, source: string, recipe: string | null],
  ...[state: RunRow['state'], closed: RunRow['closed'], startedAt: number],
  ...[seconds: number, gpuSeconds: number, members: number, chosen: string | null, goal: RunRow['goal']],
  ...[paramNames: string, metrics: [string, Measurement][]],
];

/** The parameters are stored apart, since they are most of a row and few queries read those of every run. */
export function storedRow(run: RunState, plan: FrozenPlan): { row: string; params: string } {
  const row = runRow({ run, plan, status: statusOf(run, assumedLiveness(run)) });
  const names = blake3Hex(JSON.stringify([...row.params.keys()])).slice(0, NAMES_DIGEST_LENGTH);
  const fields: Fields = [
    row.id,
    row.name,
    row.folder,
    run.source,
    row.recipe,
    row.state,
    row.closed,
    row.startedAt,
    row.seconds,
    row.gpuSeconds,
    row.members,
    row.chosen,
    row.goal,
    names,
    [...row.metrics],
  ];
  return { row: JSON.stringify(fields), params: JSON.stringify([[...row.params], [...row.given]]) };
}

export function parseParams(text: string): Params {
  const [params, given] = JSON.parse(text) as [[string, Param][], string[]];
  return { params: new Map(params), given: new Set(given) };
}

/** It lacks the results that a recipe states in records. Its parameters are read when they are first used. */
export class StoredRow implements RunRow {
  readonly id: string;
  readonly name: string;
  readonly member = null;
  readonly folder: string;
  readonly source: string;
  readonly recipe: string | null;
  readonly state: RunRow['state'];
  readonly closed: RunRow['closed'];
  readonly startedAt: number;
  readonly seconds: number;
  readonly gpuSeconds: number;
  readonly members: number;
  readonly chosen: string | null;
  readonly goal: RunRow['goal'];
  readonly paramNames: string;
  readonly metrics: ReadonlyMap<string, Measurement>;
  private loaded: Params | undefined;

  constructor(
    text: string,
    readonly createdSeq: number,
    private readonly readParams: (seq: number) => Params,
  ) {
    const fields = JSON.parse(text) as Fields;
    this.id = fields[0];
    this.name = fields[1];
    this.folder = fields[2];
    this.source = fields[3];
    this.recipe = fields[4];
    this.state = fields[5];
    this.closed = fields[6];
    this.startedAt = fields[7];
    this.seconds = fields[8];
    this.gpuSeconds = fields[9];
    this.members = fields[10];
    this.chosen = fields[11];
    this.goal = fields[12];
    this.paramNames = fields[13];
    this.metrics = new Map(fields[14]);
  }

  get params(): Params['params'] {
    return (this.loaded ??= this.readParams(this.createdSeq)).params;
  }

  get given(): Params['given'] {
    return (this.loaded ??= this.readParams(this.createdSeq)).given;
  }
}
