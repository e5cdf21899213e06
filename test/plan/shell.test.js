// The default shell, run by a real bash.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import test from 'ava';
import { withChecks } from '../../dist/plan/shell/script.js';
import { throughShell } from '../../dist/plan/shell/shell.js';

function inFolder([program, ...args]) {
  const cwd = mkdtempSync(join(tmpdir(), 'tritium-shell-'));
  try {
    const { status, stdout, stderr } = spawnSync(program, args, { cwd, encoding: 'utf8' });
    return { status, stdout, stderr };
  } finally {
    rmSync(cwd, { recursive: true });
  }
}

const strictly = (script) => inFolder(throughShell({ shell: 'strict' }, script, () => '/bin/bash'));
const CRASH = 'sh -c "exit 7"';

/** Goes on once the last job has ended, without waiting for it. */
const ENDED = 'while kill -0 $! 2> /dev/null; do sleep 0.01; done';

const FAILING = [
  `${CRASH} | tee log`,
  `${CRASH} | cat | sort`,
  CRASH,
  `${CRASH} && echo next`,
  `true && ${CRASH} && echo next # a comment`,
  `${CRASH} &&\n  # why\n  echo next`,
  `[ -d . ] && ${CRASH} && echo next`,
  `false || ${CRASH} && echo next`,
  `${CRASH} && { echo a; echo b; } > out`,
  `${CRASH} && cat <<'END'\na && b\nEND`,
  `for n in 1 2; do ${CRASH} && echo next; echo rest; done`,
  `if true; then\n${CRASH} && echo next\necho rest\nfi`,
  `case a in b|a) ${CRASH} && echo next; echo rest;; esac`,
  `case a in\n(a) ${CRASH} && echo next\necho rest;;\nesac`,
  `work() { ${CRASH} && echo next; echo rest; }\nwork`,
  `function work { ${CRASH} && echo next; echo rest; }\nwork`,
  `(${CRASH} && echo next; echo rest)`,
  `(${CRASH}) && echo next`,
  `time ${CRASH} && echo next`,
  `A=1 ${CRASH} 2>&1 && echo next`,
  `value=$(${CRASH}; echo rest)`,
  `value="$(${CRASH} | cat)"`,
  `${CRASH} & true & wait`,
  `${CRASH} &\nsleep 0.2\nsleep 0.2\nwait`,
  `${CRASH} & wait $!`,
  `cd . && for s in 1 2; do [ $s = 2 ] || ${CRASH}; done && echo next`,
  `{ ${CRASH}; echo half; } | tee log && echo next`,
  `(${CRASH}; echo half)&&echo next`,
  `work() { ${CRASH}; echo half; }; [ -d . ] && true && work && echo next`,
  `work() { ${CRASH}; echo half; }; work && echo next & wait`,
  `${CRASH} && for n in 1; do break; done`,
  `[ -d . ] && rm() { ${CRASH}; }; [ -d . ] && rm x`,
  `${CRASH} & a=$!; true & b=$!; wait $a $b`,
  `${CRASH} | cat & true & wait %1 %2`,
  `${CRASH} | cat & ${ENDED}; wait`,
  `sleep 0.3 | cat & ${CRASH} | tee log & wait`,
  `sleep 60 & ${CRASH} & kill %1; wait`,
  `${CRASH} & true & disown; wait`,
  `${CRASH} & kill -CONT $! 2> /dev/null || true; wait $!`,
  `${CRASH} & ${ENDED}; exit 0`,
  `for n in 1 2; do ${CRASH} && break; sleep 0; done`,
  `n=0; until [ $n = 2 ]\ndo\n${CRASH} && { echo up; break; }\nn=$((n + 1))\ndone > log`,
  `up() { for n in $(seq 2); do ${CRASH} && return 0; sleep 0; done; }; up`,
];

test('a failure ends the command with its status, wherever it stands', (t) => {
  for (const script of FAILING) t.like(strictly(`${script}\necho after`), { status: 7, stdout: '' }, script);
  t.like(strictly('echo NaN > log\n! grep -q NaN log\necho after'), { status: 1, stdout: '' });
  t.like(strictly('nonesuch & wait\necho after'), { status: 127, stdout: '' });
});

test('a program that a closed pipe kills has failed, unless it is a mere filter', (t) => {
  t.is(strictly(`sh -c 'while :; do echo step; done' | head -1`).status, 141);
  t.is(strictly('yes | tee log | head -1').status, 141);
  t.is(strictly('cat missing | head -1').status, 1);
});

const HARMLESS = [
  'yes | head -1',
  'seq 1000000 | sort -r | head -1 && echo next',
  'first=$(seq 1000000 | head -1); echo $first',
  '[ -e missing ] && echo found',
  'test -e missing && echo a && echo b',
  '[[ -e missing && a < b ]] && echo found',
  '! [ -d . ] && echo gone',
  '(( 1 > 2 )) && echo more; echo $((1 << 2 & 6))',
  'echo a | grep -q b && echo found',
  'grep -q b /dev/null && echo found; command -v nonesuch && echo found',
  'false && echo a || echo b',
  'if false && true; then echo a; elif ! true; then echo b; else echo c; fi',
  'while false && true\ndo echo a; done; n=0; until ! [ $n = 0 ]; do n=1; done',
  'work() { false && echo a; }; if work; then echo b; fi; work || echo c',
  'set +e; false && echo a; echo $?; false | true',
  `echo 'a && b' "c && d; e &" f\\&\\& $'g\\' && h' \`echo i && echo j\` \${unset:-k && l}`,
  `cat <<END && cat <<-'TWO'\na && b &\nit's\nEND\n\tc && d\n\tTWO`,
  `echo "$(echo "a && b" && echo ')')" # it's && so`,
  'list=(a\nb); echo ${#list[@]} ${list[@]} && echo $# a#b',
  'for ((n = 0; n < 2; n++)); do true && echo $n; done; for word in do done if; do echo $word; done',
  'case x in (a|b) echo a;; x) true && echo x ;& *) true && echo rest;; esac',
  'diff <(true && echo a) <(echo a) &> /dev/null && echo same >&1',
  'echo a \\\n  b && \\\n  echo c',
  'if true; then { true && echo a; } fi; if (true && true) then echo b; fi',
  'sleep 60 & kill $!; wait',
  '{ sleep 60 & kill -9 $!; wait; } 2> /dev/null',
  '{ false & disown; wait; } 2> /dev/null',
  'false & while kill -0 $! 2> /dev/null; do sleep 0.01; done; kill $! 2> /dev/null; wait',
  'if ! false && true; then echo a; fi; ! false | cat; while ! true; do :; done',
  'false & job=$!; wait $job || echo handled; wait',
  'false & (true & wait); echo a; wait $! || echo handled',
  'for n in 1 2 3; do sh -c "exit $((3 - n))" && break; echo $?; sleep 0; done; echo $n',
  'for n in 1 2; do expr $n = 2 && echo up && { echo go; break; }; sleep 0; done',
  'for n in 1 2; do false && continue; echo $n; done; false && exit 3',
  'for n in 1 2; do false && up=1 && break; sleep 0; done; echo ${up-down}',
  'for epoch in 1 2; do touch $epoch; false && break; done',
  'up() { for n in 1 2; do false && return; done; echo fallback; }; up',
  'if [ -e x ] && rm x; then echo a; fi; touch x y; [ -e x ]&&rm x&&rm y; ls',
  'work() { false && echo a && echo b; }; work || echo $?; set +e; true && (exit 3) && echo c; echo $?',
  'false || true && echo a & wait',
  'false & wait -n || echo handled; wait',
  'set -u; IFS=,; { sleep 60 | sleep 60 & kill -9 %1; wait; } 2> /dev/null',
  `false & ${ENDED}; disown 2> /dev/null`,
  'find . -name x -exec echo {} \\; && echo {a,b} }',
];

test('what is no failure prints what plain bash prints, and goes on', (t) => {
  for (const each of HARMLESS) {
    const script = `${each}\necho after`;
    t.deepEqual(strictly(script), inFolder(['/bin/bash', '-c', script]), script);
    t.regex(strictly(script).stdout, /after\n$/, script);
  }
});

test('a job that has failed by the end of the script fails it, unless it is a monitor', (t) => {
  t.like(strictly(`${CRASH} & ${ENDED}`), {
    status: 7,
    stderr: 'tritium: a background job failed with status 7\n',
  });
  t.is(strictly(`${CRASH} & true & wait $(jobs -p)`).status, 7);
  t.is(strictly(`${CRASH} | cat & ${ENDED}; sleep 0.1`).status, 7);
  t.is(strictly(`sleep 0 && ${CRASH} --logger tensorboard & ${ENDED}`).status, 7);
  t.is(strictly('true & set +e; (exit 3)').status, 3);
  t.is(strictly(`set +e; ${CRASH} & ${ENDED}`).status, 0);

  const source = readFileSync(join(import.meta.dirname, '../../native/guard/programs.cc'), 'utf8');
  const names = /kMonitors = \{([^}]*)/.exec(source)[1].match(/(?<=")[\w.-]+(?=")/g);
  const missing = names.filter((name) => name !== 'sleep').map((name) => `A=1 missing/${name} -x > log`);
  for (const job of [missing.join(' & '), 'tail -f x | tee log', 'while :; do ./nvidia-smi; sleep 1; done'])
    t.is(strictly(`${job} & ${ENDED}; wait`).status, 0, job);
});

test('only a loop that cannot end is marked for the guard', (t) => {
  const isMarked = (script) => withChecks(`${script} &`).includes('tritium_mark_loop');

  for (const script of [
    'while true; do date >> gpu.csv; sleep 5; done',
    '(cd out && while :\ndo\n./exit-rate.py; done)',
    'until false; do date; done | tee log',
    'while true; do nvidia-smi; sleep 1; free; sleep 1; done',
    'watch_gpu() { while sleep 5; do date; done; }; watch_gpu',
  ])
    t.true(isMarked(script), script);
  for (const script of [
    'while true; do test -e done && break; done',
    'while true; do if work; then exit 0; fi; done',
    'while true; do kill $BASHPID; done',
    'while true; do . ./step.sh; done',
    'step() { work || exit; }; while true; do step; done',
    'while true && work; do sleep 1; done',
    'while true; work; do sleep 1; done',
    'while read line; do echo $line; done',
  ])
    t.false(isMarked(script), script);

  const turn = 'while true; do for f in a b; do sleep 0; done; sleep 0.0; sleep 0.00 && false; done';
  const shown = strictly(`sleep() { echo "$1 \${TRITIUM_TURN-}"; }; ${turn} & wait`);
  t.is(shown.stdout, '0 \n0 \n0.0 \n0.00 1\n');
});

test('cleaning up does not fail finished work', (t) => {
  for (const script of [
    'sleep 60 & pid=$!; kill $pid; wait $pid',
    'sleep 60 & sleep 60 & kill -9 $(jobs -p); wait %1 %2',
    `false & ${ENDED}; sleep 0; kill %1; kill $(jobs -p)`,
    'true\n[ -f x ] && rm x',
    'for name in x y; do [ -f $name ] && rm $name; done',
    'tidy() { [ -f x ] && rm x; }; trap tidy EXIT',
  ])
    t.is(strictly(script).status, 0, script);
});

test('killing a background pipeline ends each of its parts', (t) => {
  const script =
    'sh -c \'sleep 30 >&- 2>&- & trap "kill $!; echo ended >&2; exit" TERM; touch ready; wait\' | cat &';
  const { status, stderr } = strictly(`${script}\nuntil [ -e ready ]; do sleep 0.01; done; kill %1; wait`);

  t.is(status, 0);
  t.regex(stderr, /ended/);
});

test('any other question on the last line decides the status, as a check needs', (t) => {
  t.like(strictly('true\n[ -f model ] && echo valid'), {
    status: 1,
    stderr: 'tritium: line 2 failed with status 1: [ -f model ] && echo valid\n',
  });
  t.is(strictly('test -f model && test -f log').status, 1);
  t.is(strictly(`${CRASH} && exit 0`).status, 7);
});

test('a filter that is not installed is not found', (t) => {
  const script = 'command -v jq || echo missing; : | :';
  const command = throughShell({ shell: 'strict' }, script, () => '/bin/bash');

  t.is(inFolder(['env', 'PATH=/nonexistent', ...command]).stdout, 'missing\n');
});

test('the log names the line that failed, as it was written', (t) => {
  const said = (script) => strictly(script).stderr;

  t.is(
    said(`true\n${CRASH} | tee log\ntrue`),
    `tritium: line 2 failed with status 7 | 0: ${CRASH} | tee log\n`,
  );
  t.is(said(`true\n\n${CRASH} && true\ntrue`), `tritium: line 3 failed with status 7: ${CRASH} && true\n`);
  t.is(said(`true; ${CRASH}; true`), `tritium: line 1 failed with status 7: ${CRASH}\n`);
  t.is(said('false & wait'), 'tritium: line 1 failed with status 1: false & wait\n');
  t.is(said(CRASH), '');
});

test('echo treats a backslash as that of /bin/sh does', (t) => {
  const script = String.raw`echo 'a\nb'`;

  t.is(strictly(script).stdout, inFolder(['/bin/sh', '-c', script]).stdout);
});

test('a script with a syntax error is left as it is, for bash to explain', (t) => {
  for (const script of ['a && b "', 'a && b\nfi', 'a && (b', 'a &&', 'a && b <<END\n', '$('.repeat(50_000)])
    t.is(withChecks(script), script);
});
