/** A measurement is one line of the table. A quantity is `{ value, unit }`. */

export const seconds = (value) => ({ value, unit: 's' });
export const milliseconds = (value) => ({ value, unit: 'ms' });
export const megabytes = (bytes) => ({ value: bytes / 1e6, unit: 'MB' });

/**
 * `ours` is tritium's quantity, and `beside` the peer's or the limit's, in the same unit and with a `name`.
 * `target` is the aim, if there is one:
 *   { faster: 2.5 }   the peer's time is at least 2.5 times ours
 *   { within: 1.2 }   ours is at most 1.2 times theirs
 *   { atLeast: 50 }, { under: 3 }   our own value, in its unit
 * The ratio is theirs over ours for `faster`, and otherwise ours over theirs. Other keys go into the JSON as they are.
 */
export function measurement({ work, ours, beside, target = {}, ...details }) {
  const { faster, within, atLeast, under } = target;
  const ratio = beside && (faster === undefined ? ours.value / beside.value : beside.value / ours.value);
  const [aim, met] = [
    faster !== undefined && [`${faster} times faster`, ratio >= faster],
    within !== undefined && [`within ${within} times`, ratio <= within],
    atLeast !== undefined && [
      `at least ${formatQuantity({ ...ours, value: atLeast })}`,
      ours.value >= atLeast,
    ],
    under !== undefined && [`under ${formatQuantity({ ...ours, value: under })}`, ours.value < under],
    [],
  ].find(Boolean);
  return { work, ours, beside, ratio, aim, met, ...details };
}

export function formatQuantity({ value, unit = '' }) {
  return `${value.toLocaleString('en-US', { maximumSignificantDigits: 3 })} ${unit}`.trim();
}

/** Formats measurements as the Markdown table of docs/performance.md. */
export function table(measurements) {
  const lines = [
    ['Work', 'tritium', 'Beside', 'Ratio', 'Aim', 'Met'],
    ...measurements.map(({ work, ours, beside, ratio, aim, met }) => [
      work,
      formatQuantity(ours),
      beside ? `${beside.name}: ${formatQuantity(beside)}` : '',
      beside ? formatQuantity({ value: ratio }) : '',
      aim ?? '',
      met === undefined ? '' : met ? 'yes' : 'NO',
    ]),
  ];
  const widths = lines[0].map((_, column) => Math.max(...lines.map((cells) => cells[column].length)));
  const rule = widths.map((width) => '-'.repeat(width));
  return [lines[0], rule, ...lines.slice(1)]
    .map((cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`)
    .join('\n');
}
