import { execFileSync } from 'node:child_process';
import test from 'ava';
import fc from 'fast-check';
import { fillCommand } from '../../dist/plan/templates.js';
import { frozen } from './support.js';

/** The commands of one stage for each value, as the guard would get them. */
function commandsFor(values, run) {
  const { stages } = frozen({ stages: { a: { each: { v: values }, run } } });
  return stages.map((stage) => fillCommand(stage.run, () => undefined, true));
}

const AWKWARD = [
  'a b',
  '',
  '$(echo no)',
  '`echo no`',
  "it's",
  '"',
  '\\',
  '*',
  '~',
  '; echo no',
  '#',
  '{{v}}',
];
const soup = fc.string({ unit: fc.constantFrom(...` \t'"\\$\`(){}[];&|<>*?#~!=-aé`), maxLength: 8 });
const VALUES = [...new Set([...AWKWARD, ...fc.sample(soup, { seed: 1, numRuns: 200 })])];

const PLACES = {
  'on its own': 'words {{v}}',
  'in double quotes': 'words "{{v}}"',
  'in single quotes': "words '{{v}}'",
  'in a substitution inside quotes': 'words "$(printf %s {{v}})"',
  'after a comment with an apostrophe': "# it's\nwords {{v}}",
  'after an escaped quote': ': \\"; words {{v}}',
};

for (const [place, run] of Object.entries(PLACES)) {
  test(`a value ${place} reaches the shell's command as one word, unchanged`, (t) => {
    const script = [`words() { printf '%s:%s\\n' $# "$1"; }`, ...commandsFor(VALUES, run)].join('\n');

    const printed = execFileSync('/bin/sh', ['-c', script], { encoding: 'utf8' });

    t.deepEqual(
      printed.split('\n').slice(0, -1),
      VALUES.map((value) => `1:${value}`),
    );
  });
}

test('a value in a list is one word, with no quoting', (t) => {
  t.deepEqual(
    commandsFor(AWKWARD, ['go', '--flag={{v}}']),
    AWKWARD.map((value) => ['go', `--flag=${value}`]),
  );
});

test('where no quoting is safe, the plan is refused', (t) => {
  for (const run of ['echo `echo {{v}}`', 'cat <<END\n{{v}}\nEND'])
    t.throws(() => commandsFor(['a b'], run), { message: /cannot be quoted safely here/ });
});

test('`{{{{` is a literal `{{`', (t) => {
  t.deepEqual(commandsFor(['1'], 'docker inspect -f {{{{.Id}} {{v}}'), ['docker inspect -f {{.Id}} 1']);
});
