/** Ranks metrics by name, for every place that has room for only some of them. */

const HELD_OUT = '(?:eval|evaluation|val|valid|validation|dev|test)';
const SCORE = '(?:reward|perplexity|ppl|accuracy|acc|f1|auc|auroc|bleu|wer|miou|mse|rmse|mae)';

/** A text without a match names no loss and no score. */
export const RESULT_WORD = new RegExp(`loss|${SCORE}`, 'i');

/** Most telling first. A trainer may add a word such as `step` or `epoch` at either end. */
const RANKS = [
  /^loss$/,
  // A Trainer's `train/train_loss` is the mean of the whole run, and must not crowd out `eval/loss`.
  /^(?!train train )(?:.+ )?train(?:ing)? (?:epoch |batch )?loss(?: step)?$|^loss train(?:ing)?(?: loss)?$/,
  new RegExp(`^(?:.+ )?${HELD_OUT} (?:epoch )?loss(?: epoch)?$|^loss ${HELD_OUT}(?: loss)?$`),
  new RegExp(`^(?:(?:train|${HELD_OUT}) )?(?:epoch )?${SCORE}(?: train| ${HELD_OUT})?(?: step| epoch)?$`),
  /(?:^| )loss$/,
  new RegExp(`(?:^| )${SCORE}$`),
  new RegExp(`^(?!.* (?:weight|scale|coef|factor|lambda)$).*(?:loss|\\b${SCORE} )`),
  /^lr(?: |$)|(?:^| )(?:lr|learning rate|grad norm)$/,
];
const FIRST_SETTING_RANK = RANKS.length - 1;
/** Settings that have a result's word in their name. In `grad_acc` and `acc_steps` it stands for accumulation. */
const SETTING = new RegExp(
  `\\bgrad(?:ient)?s? acc\\b|\\bacc (?:grad|steps|iters?|batches)|^target ${SCORE}$|(?:loss|\\b${SCORE}) (?:every|interval|freq|window|patience|clip|scaler|scaling|coeff)$`,
);
/** Counters and timings, which come after the names that nothing is known of. */
const BOOKKEEPING = /(?:^| )(?:epoch|step|hp metric|runtime|per second|flos)$/;

/** The fold asks for a rank at nearly every value. */
const ranks = new Map<string, number>();
const MAX_CACHED = 10_000;

/** Returns a number that is lower for a more telling metric. */
export function metricRank(name: string): number {
  let rank = ranks.get(name);
  if (rank !== undefined) return rank;
  const words = name.toLowerCase().replace(/[/_.\s-]+/g, ' ');
  rank = SETTING.test(words) ? -1 : RANKS.findIndex((pattern) => pattern.test(words));
  if (rank < 0) rank = RANKS.length + Number(BOOKKEEPING.test(words));
  if (ranks.size >= MAX_CACHED) ranks.clear();
  ranks.set(name, rank);
  return rank;
}

/** Whether the name is that of a loss or a score, rather than of a setting, a counter or something unknown. */
export function isResult(name: string): boolean {
  return metricRank(name) < FIRST_SETTING_RANK;
}

/** Returns the `count` most telling names, the best first. Names of equal rank keep their order. */
export function headlineMetrics(names: Iterable<string>, count = Infinity): string[] {
  return [...names].sort((left, right) => metricRank(left) - metricRank(right)).slice(0, count);
}
