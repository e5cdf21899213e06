// The default shell, run by a real bash.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import test from 'ava';
import { withChecks } from '../../dist/plan/shell-script.js';
import { throughShell } from '../../dist/plan/shell.js';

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
  'false & (true & wait); echo a',
  'find . -name x -exec echo {} \\; && echo {a,b} }',
];

test('what is no failure prints what plain bash prints, and goes on', (t) => {
  for (const each of HARMLESS) {
    const script = `${each}\necho after`;
    t.deepEqual(strictly(script), inFolder(['/bin/bash', '-c', script]), script);
    t.regex(strictly(script).stdout, /after\n$/, script);
  }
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
