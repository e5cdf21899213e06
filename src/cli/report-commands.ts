import { withTrustFlags } from './audit/commands.js';
import type { Verb } from './program.js';
import { lazily, RUN } from './shared/arguments.js';

export function addReportVerbs(verb: Verb): void {
  const report = verb('report', 'draw a run as one HTML file, or compare several')
    .argument('<run...>', RUN)
    .option('--output <file>', 'where the page goes; an earlier report there is replaced', 'report.html')
    .option('--no-evidence', 'verify the ledger alone, and read no input, output or checkpoint')
    .option('--no-logs', "leave out the ends of failed stages' logs");
  withTrustFlags(report).action(lazily(async () => (await import('./report/report.js')).report));
  verb('metrics', "print a run's metrics as CSV, one row a step")
    .argument('<run>', RUN)
    .argument('[stage]', 'by default, all of them')
    .option(
      '--all',
      'keep the steps that were redone after a resume or voided by an amendment, and mark them',
    )
    .action(lazily(async () => (await import('./metrics.js')).metrics));
}
