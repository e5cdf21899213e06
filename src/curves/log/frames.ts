/** Parses one drawing of a tqdm bar, such as `Epoch 2/5:  40%|████      | 4/10 [00:01<00:02, 3.1it/s, loss=0.3]`. */
import { isResult } from '../../projections/reported/headline.js';
import { namedNumbers, NUMBER, toNumber, type Values } from './numbers.js';

const COUNT = String.raw`\d+(?:\.\d+)?[kMGT]?`;
const ELAPSED = String.raw`\d+(?::\d\d){1,2}`;
const RATE_AND_POSTFIX = String.raw`, *(?<rate>[^,\]]{1,40})(?:, (?<postfix>(?:[^[\]]|\[[^[\]]*\])*))?\]`;
const WITH_TOTAL = new RegExp(
  String.raw`(?:\d{1,3}%)?\|[^|]*\| *(?<done>${COUNT})/(?<total>${COUNT}|\?) \[(?<elapsed>${ELAPSED})<[^,\]]{1,20}${RATE_AND_POSTFIX}`,
);
const WITHOUT_TOTAL = new RegExp(
  String.raw`(?<=^|: )(?<done>${COUNT}) ?[A-Za-z]{1,20} \[(?<elapsed>${ELAPSED})${RATE_AND_POSTFIX}`,
);
const POSTFIX_VALUE = new RegExp(
  String.raw`(?:^|, )([^=,\0-\x1f]{1,50})=(?:tensor\()?(${NUMBER})(?=[%,)]|$)`,
  'gi',
);
const EPOCH = /\bepoch\W{0,3}(\d{1,9})(?:\s*(?:\/|of)\s*(\d{1,9}))?/i;
/** What libraries draw while they fetch, load, prepare or save something. */
const CHORE =
  /^(?:(?:down|up)?loading|fetching|map|filter|generating \S+ split|writing|saving|tokenizing|extracting|resolving|packing|truncating|sanity check)\b/i;
/** Lightning shows its logger's version beside the metrics. */
const NOT_A_METRIC = 'v_num';

export interface Frame {
  readonly description: string;
  readonly done: number;
  readonly total: number | null;
  readonly seconds: number;
  readonly unit: string;
  /** From a description such as `Epoch 2/5`. */
  readonly epoch: { readonly number: number; readonly count: number | null } | null;
  readonly values: Values;
  /** It does not show the script's own work. */
  readonly isChore: boolean;
  /** What the script printed on the same line. */
  readonly rest: string;
}

function countOf(text: string): number {
  return Math.round(parseFloat(text) * 1000 ** ('kMGT'.indexOf(text.slice(-1)) + 1));
}

function valuesOf(description: string, postfix: string): Values {
  const values: Values = [...postfix.matchAll(POSTFIX_VALUE)].map(([, name = '', value = '']) => [
    name.trim(),
    toNumber(value),
  ]);
  // `set_description` and `set_postfix_str` take any text.
  const inText = namedNumbers(values.length > 0 ? description : `${description}, ${postfix}`);
  return [...inText.filter(([name]) => isResult(name)), ...values].filter(
    ([name]) => name && name !== NOT_A_METRIC,
  );
}

export function parseFrame(text: string): Frame | undefined {
  const match = text.includes(' [') && (WITH_TOTAL.exec(text) ?? WITHOUT_TOTAL.exec(text));
  if (!match) return undefined;
  const { done = '', total = '?', elapsed = '', rate = '', postfix = '' } = match.groups ?? {};
  const description = text.slice(0, match.index).trim().replace(/:$/, '');
  const unit = /^(?:\?|[\d.]+[kMGT]?)\s*(?:s\/(.+)|(.+)\/s)$/.exec(rate)?.slice(1).join('').trim() ?? '';
  const [, number, count] = EPOCH.exec(description) ?? [];
  const counts = { done: countOf(done), total: countOf(total) || null };
  if (!Number.isSafeInteger(counts.done + (counts.total ?? 0))) return undefined;
  return {
    description,
    ...counts,
    seconds: elapsed.split(':').reduce((sum, part) => sum * 60 + Number(part.slice(0, 9)), 0),
    unit: unit === 'it' || !/^[\w ]+$/.test(unit) ? 'step' : unit,
    epoch: number === undefined ? null : { number: Number(number), count: Number(count) || null },
    values: valuesOf(description, postfix),
    isChore: /^i?B$/.test(unit) || CHORE.test(description),
    rest: text.slice(match.index + match[0].length),
  };
}
