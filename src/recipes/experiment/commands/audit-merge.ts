import type { Command } from 'commander';
import { printResult, type JsonFlag } from '../../../cli/shared/io.js';
import { EXIT_STATUS, TritiumError } from '../../../errors.js';
import { contains, pathIdentity, resolveUserPath, whyUnwritable } from '../../../platform/files/paths.js';
import { printable } from '../../../views/format.js';
import { writeJson } from '../files.js';
import { auditMerge, type MergeFolders, type PassedAudit } from '../merge-audit/audit.js';

const MAX_LISTED = 3;

function checkedOutput(output: string, folders: MergeFolders): string {
  const { path, identity } = resolveUserPath(output);
  const holder = Object.values(folders).find((folder) => contains(pathIdentity(folder), identity));
  const problem =
    holder === undefined ? whyUnwritable(path) : `lies inside ${holder}, whose digest it would change`;
  if (problem === undefined) return identity;
  throw new TritiumError('input', `--output ${output} ${problem}; give it a path of its own`);
}

function listed(names: readonly string[]): string {
  const more = names.length > MAX_LISTED ? ` and ${names.length - MAX_LISTED} more` : '';
  return printable(names.slice(0, MAX_LISTED).join(', ')) + more;
}

function passedText(audit: PassedAudit): string[] {
  const share = ((100 * audit.changed_target_elements) / audit.target_elements).toPrecision(3);
  const { cast_non_target_tensors: cast, tied_targets: tied } = audit;
  const ignored = [...(audit.ignored_files ?? []), ...(audit.ignored_tensors ?? [])];
  return [
    'The merge is faithful.',
    `targets  ${audit.target_tensors} equal base + scale x B x A, to within ${audit.merge_dtype ?? 'BF16'} rounding`,
    `changed  ${audit.changed_target_tensors} of them, in ${share}% of all their weights, by at most ${audit.max_abs_saved_delta.toPrecision(3)}`,
    `others   ${audit.identical_non_target_tensors} identical to the base's${cast ? `, and ${cast} cast to another float type` : ''}`,
    ...(tied
      ? [`tied     the head's update also changed ${listed(tied)}, which the adapter alone leaves as it is`]
      : []),
    ...(ignored.length > 0 ? [`ignored  ${listed(ignored)}, which transformers does not load`] : []),
    `base     sha256:${audit.base_sha256}`,
    `merged   sha256:${audit.merged_sha256}`,
    `adapter  sha256:${audit.adapter_sha256}`,
  ];
}

async function merge(
  base: string,
  merged: string,
  adapter: string,
  flags: JsonFlag & { readonly output?: string },
): Promise<void> {
  const folders = { base, merged, adapter };
  const output = flags.output === undefined ? undefined : checkedOutput(flags.output, folders);
  const audit = await auditMerge(folders);
  if (output !== undefined) writeJson(output, audit);
  if (audit.status === 'passed') return printResult(flags, audit, () => passedText(audit));
  printResult(flags, audit, () => `The merge failed the check ${audit.check}.`);
  process.stderr.write(`tritium: ${printable(audit.message)}\n`);
  process.exitCode = EXIT_STATUS.altered;
}

export const examples = ['audit merge base/ merged/ adapter/'];

export function define(command: Command): void {
  command
    .argument('<base>', "the base model's folder")
    .argument('<merged>', "the merged model's folder")
    .argument('<adapter>', "the PEFT adapter's folder")
    .option('--output <file>', 'also write the result there, as JSON, whether it passes or fails')
    .action(merge);
}
