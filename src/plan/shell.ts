/** The shell through which a plan's text commands run. */
import { isDeepStrictEqual as same } from 'node:util';
import type { Command, FrozenPlan } from '../events/frozen-plan.js';
import { NOTE_JOB, RECHECK, withChecks } from './shell-script.js';

/** What a plan that was frozen without a `shell` means. */
const PLAIN_SHELL = ['/bin/sh', '-c'];

/** These only write to their reader, so nothing is lost when that has read enough, as in `sort | head`. */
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

/** A bare `wait` fails if a job did, unless the script has itself waited for that job, killed it or disowned it. `pkill` leaves status 143. */
const WAITING = [
  'tritium_jobs=()',
  `${NOTE_JOB}() { tritium_jobs[$!]=$BASHPID; }`,
  'tritium_forget() { local job; for job; do case $job in %*|-n) tritium_jobs=();; *[!0-9]*|"") ;; *) unset "tritium_jobs[$job]";; esac; done; }',
  // Neither fails because a helper has already ended.
  'kill() { local before=${#tritium_jobs[@]}; [[ ${1-} == -0 ]] || tritium_forget "$@"',
  'builtin kill "$@" || ((${#tritium_jobs[@]} < before)) || return; }',
  'disown() { tritium_jobs=(); builtin disown "$@" || true; }',
  'wait() { local job failure=0',
  'if (($#)); then tritium_forget "$@"; builtin wait "$@" || return; return; fi',
  'for job in "${!tritium_jobs[@]}"; do [[ ${tritium_jobs[job]} != "$BASHPID" ]] || builtin wait "$job" || failure=$(($? == 143 ? failure : $?)); done',
  'tritium_jobs=(); builtin wait && return $failure; }',
];

function toleratingClosedPipe(filter: string): string {
  return `${filter}() { command ${filter} "$@" || return $(($? == 141 ? 0 : $?)); }`;
}

/** It is one line, so that the script's lines keep their numbers, and it has only the parts that the script needs. */
function preambleFor(text: string, script: string): string {
  const filters = /(?<!\|)\|(?!\|)/.test(text) ? new Set(text.match(FILTERS)) : [];
  return [
    ...OPTIONS,
    ...(/[\n;&|]/.test(text.trim()) ? REPORT : []),
    ...(script.includes(RECHECK) ? [`${RECHECK}() { return $?; }`] : []),
    ...(script.includes(NOTE_JOB) ? WAITING : []),
    ...[...filters].map(toleratingClosedPipe),
    'eval "set --; $1"',
  ].join('; ');
}

/** `findBash` is asked only when the default shell is needed. */
export function throughShell(
  { shell = PLAIN_SHELL }: FrozenPlan,
  command: Command,
  findBash: () => string,
): string[] {
  if (typeof command !== 'string') return command;
  if (shell !== 'strict') return [...shell, command];
  const script = withChecks(command);
  return [findBash(), '--norc', '-c', preambleFor(command, script), 'bash', script, command];
}

export function hasSameShell(left: FrozenPlan, right: FrozenPlan): boolean {
  const shellOf = ({ shell = PLAIN_SHELL }: FrozenPlan): unknown =>
    same(shell, ['sh', '-c']) ? PLAIN_SHELL : shell;
  return same(shellOf(left), shellOf(right));
}

/** A run that was frozen without a `shell` keeps /bin/sh, until its plan file names another. */
export function keepingShell(before: FrozenPlan, after: FrozenPlan): FrozenPlan {
  const { shell, ...rest } = after;
  return before.shell === undefined && (shell === 'strict' || hasSameShell(before, after)) ? rest : after;
}

export function usesShell({
  run,
  check,
}: {
  readonly run: Command;
  readonly check?: Command | null;
}): boolean {
  return typeof run === 'string' || typeof check === 'string';
}
