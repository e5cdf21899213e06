import type { Command } from 'commander';
import type { Mount } from '../../../audit/replay/jail.js';
import { TritiumError } from '../../../errors.js';
import { readRange } from '../../../formats/bytes.js';
import { pathIdentity, statIfPresent } from '../../../platform/files/paths.js';
import type { BundleFlags } from '../../replay/from-bundle.js';
import { repeated, RUN, wholeNumber, withTrustFlags } from '../../shared/io.js';

const BUNDLE_OPENING = '{"bundle":';
const BUNDLE_FLAGS = ['key', 'anchor', 'policy', 'run', 'data', 'mount'] as const;

function isBundle(path: string): boolean {
  return (
    !!statIfPresent(path)?.isFile() && readRange(path, 0, BUNDLE_OPENING.length).toString() === BUNDLE_OPENING
  );
}

function mounts(text: string, previous: readonly Mount[] = []): Mount[] {
  const [, path = '', at] = /^(.*?)(?::([^:]+))?$/s.exec(text) ?? [];
  if (!statIfPresent(path)) throw new TritiumError('input', `--mount ${path} does not exist; check the path`);
  const source = pathIdentity(path);
  return [...previous, { source, target: at ?? source }];
}

async function replay(reference: string, flags: BundleFlags & { readonly dir?: string }): Promise<void> {
  if (!isBundle(reference) && BUNDLE_FLAGS.every((flag) => flags[flag] === undefined))
    return (await import('../../replay/from-home.js')).replayFromHome(reference, flags);
  if (flags.dir !== undefined)
    throw new TritiumError('input', "--dir is for a run of this home; supply a bundle's files with --data");
  return (await import('../../replay/from-bundle.js')).replayFromBundle(reference, flags);
}

export const examples = [
  'audit replay my-model --from 0  # all training steps',
  'audit replay tune --stage prepare',
  'audit replay tune.bundle --key ledger.key --data downloads/',
];

export function define(command: Command): void {
  command
    .argument('<run>', `${RUN}, or a bundle`)
    .option('--stage <stage>', 'the stage to repeat; by default, every stage marked deterministic')
    .option(
      '--from <step>',
      "start at this checkpoint's step, or 0; by default the checkpoint before --to",
      wholeNumber,
    )
    .option('--to <step>', "end at this checkpoint's step; by default the newest checkpoint", wholeNumber)
    .option('--dir <dir>', "where the run's folder is now")
    .option('--scratch <dir>', 'where to work; by default the temporary folder');
  withTrustFlags(command.optionsGroup('For a bundle:'))
    .option('--run <run>', 'which of its runs to replay; by default the exported one')
    .option(
      '--data <path>',
      'a file or folder in which to find, by digest, what it leaves out; may be repeated',
      repeated,
    )
    .option(
      '--mount <path[:at]>',
      "let its commands read this, or have it at AT in the run's folder; may be repeated",
      mounts,
    )
    .option('--yes', 'run its commands without asking')
    .optionsGroup('Options:')
    .action(replay);
}
