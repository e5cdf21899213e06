/** Searches `llama-quantize`'s recipes for its best files within a size. */
import { rmSync, statSync } from 'node:fs';

const TYPES = `IQ2_XXS IQ2_XS IQ2_S IQ2_M Q2_K_S Q2_K IQ3_XXS IQ3_XS IQ3_S IQ3_M Q3_K_S Q3_K_M Q3_K_L
  IQ4_XS IQ4_NL Q4_0 Q4_K_S Q4_K_M Q5_0 Q5_K_S Q5_K_M Q6_K`.split(/\s+/);
/** By default a tied embedding gets six bits or more, which a small model cannot afford. */
const EMBEDDING_TYPES = [undefined, 'iq4_nl', 'q5_0'];
/** llama-quantize aborts if these are named for a width that their block does not divide. */
const WIDE_EMBEDDING_TYPES = ['iq3_s', 'iq4_xs', 'q4_k', 'q5_k'];
const WIDE_BLOCK = 256;
/** The largest files that fit are tried on a text of their own, and the best of those are scored. */
const TRIED = 8;
const TRIED_OF_A_TYPE = 2;
const SCORED = 2;

export function recipe(type, { isPure = false, embedding } = {}) {
  const flags = [...(isPure ? ['--pure'] : []), ...(embedding ? ['--token-embedding-type', embedding] : [])];
  const name = [type, isPure && 'throughout', embedding && `with ${embedding.toUpperCase()} embedding`];
  return { type, flags, name: name.filter(Boolean).join(' ') };
}

function allRecipes(width) {
  const embeddings = [...EMBEDDING_TYPES, ...(width % WIDE_BLOCK === 0 ? WIDE_EMBEDDING_TYPES : [])];
  return TYPES.flatMap((type) =>
    [false, true].flatMap((isPure) => embeddings.map((embedding) => recipe(type, { isPure, embedding }))),
  );
}

/** The stock files of one unquantised GGUF. */
export class StockFiles {
  #plans;

  constructor({ llama, source, width, importance, trialProbabilities, inParallel }) {
    Object.assign(this, { llama, source, width, importance, trialProbabilities, inParallel });
  }

  async make(chosen) {
    const path = `${this.source}.${chosen.name.replaceAll(' ', '-')}.gguf`;
    await this.llama.quantise(this.source, this.importance, chosen, path);
    return { name: chosen.name, path, bytes: statSync(path).size };
  }

  /** Returns the distinct recipes, largest first. */
  async #planAll() {
    const distinct = new Map();
    const plans = await this.inParallel(allRecipes(this.width), async (each) => ({
      ...each,
      ...(await this.llama.plan(this.source, this.importance, each)),
    }));
    for (const plan of plans) if (!distinct.has(plan.key)) distinct.set(plan.key, plan);
    return [...distinct.values()].sort((left, right) => right.bytes - left.bytes);
  }

  /** `limit` has the bytes of a file, and of its tensors alone. */
  async bestWithin(limit) {
    const plans = await (this.#plans ??= this.#planAll());
    const fitting = plans.filter(({ bytes }) => bytes <= limit.tensorBytes);
    const rankInType = (plan) => fitting.filter(({ type }) => type === plan.type).indexOf(plan);
    const candidates = fitting.filter((plan) => rankInType(plan) < TRIED_OF_A_TYPE).slice(0, TRIED);
    const outcomes = await this.inParallel(candidates, async (each) => {
      // A dry run does not show that a recipe works, and one that fails must not end the search.
      const file = await this.make(each).catch(() => console.error(`llama-quantize refused ${each.name}`));
      return file && { ...file, trial: (await this.llama.compare(file.path, this.trialProbabilities)).kl };
    });
    const tried = outcomes.filter(Boolean).sort((left, right) => left.trial - right.trial);
    for (const { name, bytes, trial } of tried) console.error(`tried ${name}: ${bytes} bytes, KL ${trial}`);
    const best = tried.filter(({ bytes }) => bytes <= limit.fileBytes).slice(0, SCORED);
    for (const file of tried) if (!best.includes(file)) rmSync(file.path);
    return best;
  }
}
