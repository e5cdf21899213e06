/** Reads what a command's arguments say, as argparse, click and Hydra spell them. The command itself is never changed. */

export interface Argument {
  /** The flag or key without its dashes or Hydra's `+`, if the value has one. */
  readonly name?: string;
  /** Empty for a flag that stands alone. */
  readonly values: string[];
}

const FLAG = /^--?([A-Za-z][\w.-]*)(?:=(.*))?$/s;
const OVERRIDE = /^\+{0,2}([A-Za-z_][\w./@-]*)=(.*)$/s;
const WHOLE = /^\d+$/;
const ONE_NUMBER =
  /^(?:lr|learning[_-]rate|seed|wd|weight[_-]decay|momentum|(?:(?:max|n|num)[_-](?:train[_-])?)?(?:epochs|steps|iters)|batch[_-]size)$/;
const SEVERAL_NUMBERS = /(?:s|range|scale|ratio|list)$/;
const MAX_PARAMETERS = 200;
const MAX_LENGTH = 1000;

/** The words that end the options of an interpreter or launcher, as in `torchrun --standalone train.py`. */
function isScript(word: string): boolean {
  return /^[^-=][^=]*\.(py|sh)$/.test(word);
}

function isNumber(word: string): boolean {
  return word.trim() !== '' && !Number.isNaN(Number(word));
}

/** Only the script knows how many values a flag takes, so this goes by the flag's name and the kinds of the words. */
function takesAnother({ name = '', values: [first] }: Argument, word: string): boolean {
  if (first === undefined) return true;
  // In `--lr 1e-3 data.txt` the file is no second value.
  if (isNumber(first) !== isNumber(word)) return false;
  if (!isNumber(word)) return true;
  // Nor is the count in `--lr 0.002 200`, but `--loss-weights 0.5 2` has two.
  const isCountAfterFraction = !WHOLE.test(first) && WHOLE.test(word) && Number(word) > 1;
  return !ONE_NUMBER.test(name) && (!isCountAfterFraction || SEVERAL_NUMBERS.test(name));
}

export function argumentsOf(command: readonly string[]): Argument[] {
  const all: Argument[] = [];
  const script = command.findIndex(isScript);
  let open: Argument | undefined;
  for (const [index, word] of command.entries()) {
    const [flag, override] = [FLAG.exec(word), OVERRIDE.exec(word)];
    const [, name, value] = flag ?? override ?? [];
    // `--tag a=b` is one setting, but Hydra's `--multirun lr=1,2` is two.
    const isValue = !flag && open?.values.length === 0 && !/^(m|multirun)$/.test(open.name ?? '');
    if (index === script || word === '--' || (open && !takesAnother(open, word))) open = undefined;
    if (open && (isValue || name === undefined)) {
      open.values.push(word);
    } else {
      const argument =
        name === undefined ? { values: [word] } : { name, values: value === undefined ? [] : [value] };
      all.push(argument);
      open = flag && value === undefined ? argument : undefined;
    }
  }
  return all;
}

/** The settings in a command, as typed. A flag that stands alone is `true`, and the last of a repeated one counts. */
export function parametersOf(command: readonly string[]): Record<string, string> {
  // An interpreter's own flags, as in `python -u -m trainer`, are no settings of the script.
  const own = command.findIndex(
    (word, index) => index > 0 && (isScript(word) || command[index - 1] === '-m'),
  );
  const start = command.findIndex((word) => /(^|\/)(python[\d.]*|(ba|z)?sh)$/.test(word));
  const isInterpreters = (word: string, index: number): boolean =>
    start >= 0 && index > start && (own < 0 ? word === '-c' || command[index - 1] === '-c' : index <= own);
  const named = argumentsOf(command.filter((word, index) => !isInterpreters(word, index))).flatMap(
    ({ name, values }) =>
      name === undefined ? [] : [[name, values.length > 0 ? values.join(' ') : 'true'] as const],
  );
  const fitting = named.filter(
    ([name, value]) => name !== '__proto__' && name.length + value.length <= MAX_LENGTH,
  );
  return Object.fromEntries(fitting.slice(0, MAX_PARAMETERS));
}
