/** A worker's link to the daemon, and to the Python that it drives. Its working directory is the experiment's folder. */
import { resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { ResumeFile, SpoolLine, StageMemory } from '../../../events/spool.js';
import { appendToSpool, fromDaemon, openStageLink } from '../../stage-worker.js';
import { ROLES } from '../environments.js';
import { runPython, type Message } from '../python.js';
import { experimentParams, type ExperimentParams } from '../rules/documents.js';
import { SOURCES_FOLDER } from '../rules/layout.js';
import { EXPERIMENT_RECORDS, type ExperimentRecord, type RecordKind } from '../rules/records.js';

export const RUN_COMMAND = 'tritium experiment run --plan FILE';

export function recordsIn<Kind extends RecordKind>(
  memory: StageMemory | undefined,
  kind: Kind,
): ExperimentRecord<Kind>[] {
  return (memory?.records ?? [])
    .filter((record) => record.kind === kind)
    .map(({ data }) => EXPERIMENT_RECORDS[kind].parse(data) as ExperimentRecord<Kind>);
}

export class Launch {
  readonly params: ExperimentParams;

  constructor(
    readonly resume: ResumeFile,
    private readonly spool: string,
  ) {
    this.params = experimentParams.parse(resume.params);
  }

  static fromEnvironment(): Launch {
    const { resume, spool } = openStageLink(RUN_COMMAND);
    return new Launch(resume, spool);
  }

  /** The last record of a kind that a needed stage made. */
  resultOf<Kind extends RecordKind>(stage: string, kind: Kind): ExperimentRecord<Kind> {
    const record = recordsIn(this.resume.needs[stage], kind).at(-1);
    if (record) return record;
    throw new TritiumError(
      'altered',
      `the ledger has no ${kind} record from ${stage}; prepare a new experiment`,
    );
  }

  say(line: SpoolLine): void {
    const flush = line.type === 'checkpoint' || line.type === 'record';
    appendToSpool(this.spool, line, { flush });
  }

  record<Kind extends RecordKind>(kind: Kind, data: ExperimentRecord<Kind>): void {
    this.say({ type: 'record', kind, data });
  }

  python(verb: string, job: object): AsyncGenerator<Message> {
    const python = {
      executable: fromDaemon(ROLES.trainer.variable, RUN_COMMAND),
      sources: resolve(SOURCES_FOLDER, 'python'),
    };
    return runPython(python, verb, { gym: process.env.TRITIUM_GYM_URL, ...job });
  }
}
