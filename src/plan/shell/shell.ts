/** The shell through which a plan's text commands run. */
import { isDeepStrictEqual as same } from 'node:util';
import type { Command, FrozenPlan } from '../../events/frozen-plan.js';
import { END_TRIES, LAST_TRY, NOTE_TRY, RECHECK } from './checks.js';
import { CHECK_JOBS, JOB_FUNCTIONS, NOTE_JOB } from './jobs.js';
import { withChecks } from './script.js';

/** The shell of a plan that was frozen without a `shell` key. */
const PLAIN_SHELL = ['/bin/sh', '-c'];

/** Programs that write only to their pipe, so nothing is lost when the reader closes it early, as in `sort | head`. */
const FILTERS =
  /(?<![\w./-])(?:yes|seq|ls|find|du|cat|tac|head|tail|sort|uniq|shuf|cut|tr|paste|[ez]?grep|sed|awk|jq|od|base64|(?:z|bz|xz|zstd)cat)(?![\w./-])/g;

const OPTIONS = [
  'set -eEo pipefail',
  'shopt -s inherit_errexit',
  // `echo` expands `\n` wherever that of /bin/sh does.
  '[[ /bin/sh -ef $BASH ]] || shopt -s xpg_echo',
];

/** Names the line that failed. A launch that is told to stop has not failed. */
const REPORT = [
  'tritium_text=$2',
  'tritium_report() { local lines; [[ $- == *e* && $3 != 143 && $2 != \'eval "set --; $1"\' ]] || return 0',
  'mapfile -t lines <<< "$tritium_text"; local what=${lines[$1 - 1]-} statuses=${*:4}',
  `[[ $# != 4 || $2 == ${RECHECK} || $2 == return* || $what != *';'* ]] || what=$2`,
  'printf "tritium: line %s failed with status %s: %s\\n" "$1" "${statuses// / | }" "$what" >&2; }',
  `trap 'tritium_report "$LINENO" "$BASH_COMMAND" "$?" "\${PIPESTATUS[@]}"' ERR`,
];

const RETRYING = [
  `${NOTE_TRY}() { ${LAST_TRY}=$?; return $${LAST_TRY}; }`,
  `${END_TRIES}() { ((!${LAST_TRY})) || echo "tritium: no try of the loop succeeded" >&2; return $${LAST_TRY}; }`,
];

/** A filter that is not installed gets no function, so that `command -v` does not find it. */
function ignoreClosedPipe(filter: string): string {
  return `! type -P ${filter} > /dev/null || ${filter}() { command ${filter} "$@" || return $(($? == 141 ? 0 : $?)); }`;
}

/** The setup that this script needs. It is a single line, so that the script's line numbers do not change. */
function buildPreamble(text: string, script: string): string {
  const filters = /(?<!\|)\|(?!\|)/.test(text) ? new Set(text.match(FILTERS)) : [];
  const hasJobs = script.includes(NOTE_JOB);
  return [
    ...OPTIONS,
    ...(/[\n;&|]/.test(text.trim()) ? REPORT : []),
    ...(script.includes(RECHECK) ? [`${RECHECK}() { return $?; }`] : []),
    ...(script.includes(NOTE_TRY) ? RETRYING : []),
    ...(hasJobs ? JOB_FUNCTIONS : []),
    ...[...filters].map(ignoreClosedPipe),
    'eval "set --; $1"',
    ...(hasJobs ? [CHECK_JOBS] : []),
  ].join('; ');
}

/** The arguments that run a command. `findBash` is called only for the default shell. */
export function throughShell(
  { shell = PLAIN_SHELL }: FrozenPlan,
  command: Command,
  findBash: () => string,
): string[] {
  if (typeof command !== 'string') return command;
  if (shell !== 'strict') return [...shell, command];
  const script = withChecks(command);
  return [findBash(), '--norc', '-c', buildPreamble(command, script), 'bash', script, command];
}

export function hasSameShell(left: FrozenPlan, right: FrozenPlan): boolean {
  const normalized = ({ shell = PLAIN_SHELL }: FrozenPlan): unknown =>
    same(shell, ['sh', '-c']) ? PLAIN_SHELL : shell;
  return same(normalized(left), normalized(right));
}

/** A run that was frozen without a `shell` keeps /bin/sh, until its plan file names another. */
export function keepingShell(before: FrozenPlan, after: FrozenPlan): FrozenPlan {
  const { shell, ...rest } = after;
  return before.shell === undefined && (shell === 'strict' || hasSameShell(before, after)) ? rest : after;
}

export function usesShell(part: { readonly run: Command; readonly check?: Command | null }): boolean {
  return typeof part.run === 'string' || typeof part.check === 'string';
}
