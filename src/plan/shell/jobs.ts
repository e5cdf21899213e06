/** The part of the default shell that makes a script fail when one of its background jobs has. */

/** Follows each `&`, with `monitor` if the job may fail, and `pipeline` if it is a subshell around a pipeline. */
export const NOTE_JOB = 'tritium_note_job';
/** Ends the script if a job has already failed. Otherwise runs its arguments, or exits with the last status. */
export const CHECK_JOBS = 'tritium_check_jobs';
/** Precedes the condition of a loop that can never end, and gives a background shell the name that follows it. */
export const MARK_LOOP = 'tritium_mark_loop';
/** Set for the `sleep` that ends each turn of such a loop. The guard waits from one to the next. */
export const MARK_TURN = 'TRITIUM_TURN=1';

/** The guard has the same list, in native/guard/programs.cc. */
const MONITOR =
  /^(?:(?:nohup|setsid|exec|uv run|python[\d.]* -m) )*(?:\S*\/)?(?:Xvfb|(?:amd|nvidia|rocm)-smi|(?:gpg|ssh)-agent|dbus-daemon|dcgmi|(?:d|gpu|io|mp|pid|vm)stat|(?:h|nv|nvi)?top|http\.server|jupyter[- ](?:lab|notebook)|sar|tensorboard(?:\.main)?|watch|mlflow (?:server|ui)|tail (?:.* )?(?:-[fF]|--follow))(?: |$)/;
const BESIDE_MONITOR = /^(?:$|(?:cd|sleep|tee|date|echo|true|:|grep)(?: |$))/;

/** `commands` are all the simple commands of one job. */
export function isMonitor(commands: readonly string[]): boolean {
  const work = commands.filter((command) => !BESIDE_MONITOR.test(command));
  return work.length > 0 && work.every((command) => MONITOR.test(command));
}

/** The name by which the guard knows an endless loop. One that does more than monitor may be copying to an output. */
export function loopName(commands: readonly string[]): string {
  const isMonitoring = (command: string): boolean =>
    MONITOR.test(command) ||
    /^(?:$|(?:sleep|date|echo|printf|true|false|:|free|df|du|ps|uptime)(?: |$))/.test(command);
  return commands.every(isMonitoring) ? 'monitor-loop' : 'endless-loop';
}

/**
 * A job is known by its `$!`. `tritium_jobs` holds those that the script has not yet waited for, killed or disowned,
 * each with the shell that started it. `tritium_ids` maps names like `%1` to it, which bash forgets once a job ends.
 */
const TRACKING = [
  'tritium_jobs=(); tritium_killed=(); tritium_kinds=(); declare -A tritium_ids',
  `${NOTE_JOB}() { local latest number; unset "tritium_killed[$!]"; tritium_kinds[$!]=$*`,
  '[[ $* == *monitor* ]] || tritium_jobs[$!]=$BASHPID',
  'latest=$(builtin jobs -l %% 2> /dev/null || :); number=${latest%%]*}; number=${number#?}',
  // A job that has already ended had the number after that of the latest which has not.
  '[[ $latest == *" $! "* ]] || number=$((number + 1))',
  'tritium_ids[$!]=$!; tritium_ids[%%]=$!; tritium_ids[%$number]=$!; }',
  // Sets its caller's `job`, to 0 if the argument names no job.
  'tritium_find() { job=${tritium_ids[${1:-0}]-0}',
  '[[ $job != 0 || $1 != %* ]] || { job=$(builtin jobs -p "$1" 2> /dev/null || :); job=${tritium_ids[${job:-0}]-0}; }; }',
  'tritium_is_running() { [[ $(builtin jobs -rl; builtin jobs -sl) == *" $1 "* ]]; }',
  // Sets its caller's `failure`. `pkill` leaves status 143.
  'tritium_collect() { [[ ${tritium_jobs[$1]-} != "$BASHPID" ]] || builtin wait "$1" || failure=$(($? == 143 ? failure : $?)); }',
];

/** Neither fails if the job has already ended. Signals such as USR1 or STOP do not excuse a job's failure. */
const KILL_AND_DISOWN = [
  'kill() { local name job known=$((!$#)) parts=() paused=()',
  'case " $* " in *[-\\ ]0\\ *|*USR[12]\\ *|*STOP\\ *|*CONT\\ *) builtin kill "$@" || return; return;; esac',
  'for name; do tritium_find "$name"; ((job)) || continue; known=1; tritium_killed[job]=1; unset "tritium_jobs[$job]"',
  // A pipeline's subshell is paused, so that it starts no further part while they are listed.
  '[[ ${tritium_kinds[job]} == *pipeline* ]] && builtin kill -STOP "$job" 2> /dev/null || continue; paused+=("$job")',
  'IFS=$\' \\n\' read -rd "" -a parts <<< "$(cat "/proc/$job/task/$job/children" 2> /dev/null || pgrep -P "$job" || :)" || :',
  'set -- "$@" "${parts[@]}"; done',
  'local status=0; builtin kill "$@" || status=$?; builtin kill -CONT "${paused[@]}" 2> /dev/null || :',
  'return $((known ? 0 : status)); }',
  'disown() { local name job names=("$@"); [[ $* == *[0-9%]* ]] || names+=(%%)',
  'for name in "${names[@]}"; do [[ $name != -*[ar]* ]] || tritium_jobs=(); tritium_find "$name"; unset "tritium_jobs[$job]"; done',
  'builtin disown "$@" || true; }',
];

/** `wait` fails if any job that it waited for did, unless the script had killed that job. */
const WAITING = [
  'tritium_wait_all() { local job failure=0; for job in "${!tritium_jobs[@]}"; do tritium_collect "$job"; done',
  'tritium_jobs=(); builtin wait && return $failure; }',
  'tritium_wait_each() { local name job killed status failure=0',
  'for name; do tritium_find "$name"; killed=${tritium_killed[job]-}; status=0; ((job)) && name=$job',
  'builtin wait "$name" || status=$?',
  // A trap has interrupted the wait.
  'if ((status > 128)) && tritium_is_running "$job"; then return $status; fi',
  'unset "tritium_jobs[$job]"; [[ $killed ]] || ((failure)) || failure=$status; done; return $failure; }',
  // Before 5.1, bash cannot say which job `wait -n` reported.
  'tritium_wait_next() { local job status=0; ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 501)) || set -- -p job "$@"',
  'builtin wait "$@" || status=$?',
  // Bash finds no job if all had ended before.
  'if [[ $status == 127 && ! ${job-} && ${*: -1} == -n ]]; then for job in "${!tritium_jobs[@]}"; do status=0; builtin wait "$job" || status=$?; break; done; fi',
  'if [[ ${job-} ]]; then unset "tritium_jobs[$job]"; elif ((status && status != 127)); then tritium_jobs=(); fi; return $status; }',
  'wait() { local how=each; case ${1--} in -) how=all;; -*) how=next;; esac; "tritium_wait_$how" "$@" || return; }',
];

const ENDING = [
  `${CHECK_JOBS}() { local status=$? job failure=0`,
  'for job in "${!tritium_jobs[@]}"; do builtin kill -0 "$job" 2> /dev/null || tritium_is_running "$job" || tritium_collect "$job"; done',
  '[[ $failure == 0 || $- != *e* ]] || { echo "tritium: a background job failed with status $failure" >&2; exit $failure; }',
  '"$@"; exit $status; }',
];

const MARKING = `${MARK_LOOP}() { [[ $BASHPID == $$ ]] || { printf "$1" > /proc/self/comm; } 2> /dev/null || :; }`;

export const JOB_FUNCTIONS = [...TRACKING, ...KILL_AND_DISOWN, ...WAITING, ...ENDING, MARKING];
