/** The words for a run's environment and its changes, which the terminal and the report share. */
import type { EnvironmentSummary, GitState } from '../events/environment.js';
import type { EnvironmentChange } from '../projections/run/environment.js';
import { counted } from './format.js';

const SHORT_COMMIT = 12;

export function gitText({ commit, branch, dirty }: GitState): string {
  const state = dirty === null ? '' : `, ${dirty ? 'dirty' : 'clean'}`;
  return `commit ${commit.slice(0, SHORT_COMMIT)}${branch === null ? '' : ` on ${branch}`}${state}`;
}

export function environmentText({
  git,
  frozen_git,
  pythons,
  unresolved,
  os,
  kernel,
  gpu_driver,
}: EnvironmentSummary & { frozen_git?: GitState }): string {
  return [
    ...(frozen_git ? [`sources from ${gitText(frozen_git)}`] : []),
    ...(git ? [`${frozen_git ? 'working tree later at ' : ''}${gitText(git)}`] : []),
    ...pythons.map(
      ({ version, prefix, packages }) => `Python ${version} in ${prefix}, ${counted(packages, 'package')}`,
    ),
    ...unresolved.map((text) => `unknown Python of ${text}`),
    `${os}, kernel ${kernel}`,
    ...(gpu_driver === null ? [] : [`GPU driver ${gpu_driver}`]),
  ].join('; ');
}

export function changeText(change: Omit<EnvironmentChange, 'at' | 'attempt'> & { attempt?: number }): string {
  const { attempt, changes, during, accepted } = change;
  const inAttempt = attempt === undefined ? '' : ` in attempt ${attempt}`;
  const when = during.length > 0 ? ` while ${during.join(', ')} ran` : inAttempt;
  return `the environment changed${when}: ${changes.join(', ')}${accepted === null ? '' : `; accepted: ${accepted}`}`;
}
