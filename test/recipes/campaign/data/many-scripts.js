// Text on which tokenizers tend to differ.
import { createHash } from 'node:crypto';

export const SCRIPTS = [
  "Call me Ishmael. I'LL say it's 1851, and they'Ve paid $1234567.89!",
  '学而时习之不亦说乎有朋自远方来不亦乐乎人不知而不愠不亦君子乎',
  '吾輩は猫である。名前はまだ無い。ｶﾀｶﾅ ＡＢＣ１２３',
  'في البدء كان الكلمة ١٢٣٤٥ ۴۵۶ وَالْكَلِمَةُ',
  'सभी मनुष्यों को गौरव और अधिकारों के मामले में १२३४ जन्मजात स्वतन्त्रता',
  'เราทุกคนเกิดมาอย่างอิสระเราทุกคนมีความคิด๑๒๓๔',
  'Все люди рождаются свободными. 모든 인간은 태어날 때부터 자유로우며',
  '👩‍👩‍👧‍👦🏳️‍🌈👍🏽🇯🇵😀😀 𝟙𝟚𝟛 𠮷野家',
  '²³ ½ Ⅻ ①② 〇 x²+y³',
];
/** Marks that NFC composes or reorders, and characters on which regular-expression engines disagree. */
const ODDITIES = [
  'e\u0301a\u0300\u0323o\u0308\u0304 \u1112\u1161\u11ab',
  "İı ſ 'ſ K",
  ...['\u00a0', '\u0085', '\u2003\u2003', '\u2028', '\u3000', '\u200b', 'a\ufeff', '\u180e', '\v\f', '\x1c'],
];
const JOINTS = ['', '', ' ', ' ', '\n', '\n\n', '  \n ', '\t', '     '];
const SPECIAL_TOKENS = ['<|endoftext|>', '<|im_start|>', '<s>', '</s>', '<|endof'];

/** The same text for the same arguments. */
export function mixedText(parts, phrases = [...SCRIPTS, ...ODDITIES, ...SPECIAL_TOKENS]) {
  const draws = createHash('shake256', { outputLength: 2 * parts }).digest();
  const pick = (list, index) => list[draws[index] % list.length];
  return Array.from(
    { length: parts },
    (_, part) => pick(phrases, 2 * part) + pick(JOINTS, 2 * part + 1),
  ).join('');
}

/** Stretches longer than a batch's overlap, in which no cut is obviously safe. */
export const LONG_RUNS = [
  `\n${' '.repeat(9000)}\n`,
  '1234567890'.repeat(900),
  SCRIPTS[1].repeat(300),
  'e'.repeat(9001),
  '😀'.repeat(4500),
  `a${'\u0301'.repeat(5000)}\u0323`,
  '\n'.repeat(5000),
];
