/**
 * Makes a parsed template turn values into text as Python does. The library would write JSON, and nothing for null,
 * where a model was trained on `{'a': True}` and `None`.
 */

/** A node of the library's syntax tree, or one of its values at run time. */
interface Tagged {
  readonly type: string;
  readonly value?: unknown;
  readonly [key: string]: unknown;
}

const ESCAPES: Readonly<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t', '\\': '\\\\' };

function escaped(character: string): string {
  const code = character.codePointAt(0) ?? 0;
  const [letter, digits] = code <= 0xff ? ['x', 2] : code <= 0xffff ? ['u', 4] : ['U', 8];
  return ESCAPES[character] ?? `\\${letter}${code.toString(16).padStart(digits, '0')}`;
}

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  return quote + text.replace(/(?! )[\\\p{C}\p{Z}]/gu, escaped).replaceAll(quote, `\\${quote}`) + quote;
}

function repr(given: Tagged): string {
  const { type, value } = given;
  const items = () => (value as Tagged[]).map(repr).join(', ');
  switch (type) {
    case 'StringValue':
      return quoted(value as string);
    case 'NullValue':
      return 'None';
    case 'BooleanValue':
      return value ? 'True' : 'False';
    case 'ArrayValue':
      return `[${items()}]`;
    case 'TupleValue':
      return `(${items()}${(value as Tagged[]).length === 1 ? ',' : ''})`;
    case 'ObjectValue':
      return `{${[...(value as Map<string, Tagged>)].map(([key, each]) => `${quoted(key)}: ${repr(each)}`).join(', ')}}`;
    default:
      // Numbers write themselves, a whole float with its ".0".
      return (given as { toString(): string }).toString();
  }
}

/** The variables that a rewritten template needs. A value comes in a list, since only there does it keep its type. */
export const PYTHON_TEXT = {
  python_text([given]: [Tagged]): string {
    if (given.type === 'UndefinedValue') return '';
    return given.type === 'StringValue' ? (given.value as string) : repr(given);
  },
  /** The two values of the sum that is being computed. Each rendering gets a list of its own. */
  python_addends: [],
  /**
   * Python adds only a string to a string. The library would add a chat's list of content parts as its syntax.
   * The values go into `held`, since a returned one would lose its type.
   */
  python_check_addends(addends: Tagged[], held: Tagged[]): false {
    const other = addends.find(({ type }) => type !== 'StringValue');
    if (other && addends.some(({ type }) => type === 'StringValue')) {
      const shown = other.type === 'UndefinedValue' ? 'an undefined value' : repr(other).slice(0, 60);
      throw new Error(`it needs a string, but got ${shown}`);
    }
    held.splice(0, held.length, ...addends);
    return false;
  },
};

const variable = (name: keyof typeof PYTHON_TEXT): Tagged => ({ type: 'Identifier', value: name });
const list = (...items: unknown[]): Tagged => ({ type: 'ArrayLiteral', value: items });

function call(name: keyof typeof PYTHON_TEXT, ...args: Tagged[]): Tagged {
  return { type: 'CallExpression', callee: variable(name), args };
}

const asText = (expression: unknown) => call('python_text', list(expression));

/** Turns `a + b` into `python_check_addends([a, b], held) or held[0] + held[1]`, which computes each side once. */
function checkedSum(sum: Tagged): Tagged {
  const held = variable('python_addends');
  const [left, right] = [0, 1].map((value) => ({
    type: 'MemberExpression',
    object: held,
    property: { type: 'IntegerLiteral', value },
    computed: true,
  }));
  return {
    ...sum,
    operator: { type: 'Identifier', value: 'or' },
    left: call('python_check_addends', list(sum.left, sum.right), held),
    right: { ...sum, left, right },
  };
}

/** The keys under which a node holds a list of statements and of expressions to print. */
const BLOCKS = ['body', 'alternate', 'defaultBlock'];
const PRINTED = /Expression$|^Identifier$|^Ternary$|^(Array|Tuple|Object)Literal$/;
/** In Jinja these take any value as its text, and an undefined one as ''. */
const TEXT_FILTERS: readonly unknown[] = ['string', 'trim', 'upper', 'lower', 'capitalize'];

/** Rewrites, in place, each `{{ value }}`, text filter, `~` and `+` in a syntax tree. */
export function printAsPython(tree: unknown): void {
  if (typeof tree !== 'object' || tree === null) return;
  (tree instanceof Map ? [...tree] : Object.values(tree)).forEach(printAsPython);
  const node = tree as Record<string, unknown>;
  const valueOf = (key: string) => (node[key] as Tagged | undefined)?.value;
  if (node.type === 'FilterExpression' && TEXT_FILTERS.includes(valueOf('filter')))
    node.operand = asText(node.operand);
  if (node.type === 'BinaryExpression' && valueOf('operator') === '~')
    [node.left, node.right] = [asText(node.left), asText(node.right)];
  if (node.type === 'BinaryExpression' && valueOf('operator') === '+')
    Object.assign(node, checkedSum(tree as Tagged));
  for (const key of BLOCKS) {
    const block = node[key] as Tagged[] | undefined;
    if (block) node[key] = block.map((each) => (PRINTED.test(each.type) ? asText(each) : each));
  }
}
