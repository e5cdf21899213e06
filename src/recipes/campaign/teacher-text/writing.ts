/**
 * How the teacher writes a window: from which opening, what follows an end token or a loop, and where the window
 * starts. All of it follows from the seed and the window's number. See docs/teacher-text.md.
 */
import type { Sampler } from '../engine/engine.js';
import type { TextShape } from '../formats/teacher-text.js';
import { generator, splitMix64, unitDraw } from '../rules/random.js';
import { sum } from '../rules/tensors.js';
import { OPENING_WEIGHTS, type OpeningKind, type Openings } from './openings.js';

export interface TextPlan extends TextShape {
  readonly seed: bigint;
  readonly openings: Openings;
}

type Choose = (bound: number) => number;

/** Most windows of plain text start in the middle of a document, as those of a corpus do. */
const MID_DOCUMENT_PERCENT = 75;
/** Such a window starts within this share of what was written. */
const MAX_CUT_SHARE = 1 / 8;
/** A chat model ends plain text far sooner than real documents end, so this many end tokens become line breaks. */
const IGNORED_ENDS = 2;
/** A loop is this many tokens that each repeat the one a period before, for a period of up to as many. */
const LOOP_TOKENS = 48;
const LOOP_CHECK_INTERVAL = 16;

/** Window i's choices come from output 2i of the seed, and its draws from output 2i + 1. */
function choicesOf({ seed }: TextPlan, window: number): Choose {
  return generator(splitMix64(seed, 2 * window));
}

function chooseKind({ byKind }: Openings, choose: Choose): OpeningKind {
  const kinds = (Object.keys(OPENING_WEIGHTS) as OpeningKind[]).filter((kind) => byKind.has(kind));
  let rest = choose(sum(kinds.map((kind) => OPENING_WEIGHTS[kind])));
  return kinds.find((kind) => (rest -= OPENING_WEIGHTS[kind]) < 0) ?? 'random';
}

/** Counts the windows by the kind of their first opening, in order of name. */
export function countOpenings(plan: TextPlan): Record<string, number> {
  const counts: Record<string, number> = {};
  for (let window = 0; window < plan.windows; window++) {
    const kind = chooseKind(plan.openings, choicesOf(plan, window));
    counts[kind] = (counts[kind] ?? 0) + 1;
  }
  return Object.fromEntries(Object.entries(counts).sort());
}

function endsInLoop(tokens: readonly number[]): boolean {
  const last = tokens.length - 1;
  for (let period = 1; period <= LOOP_TOKENS && period + LOOP_TOKENS <= tokens.length; period++) {
    let repeated = 0;
    while (repeated < LOOP_TOKENS && tokens[last - repeated] === tokens[last - repeated - period]) repeated++;
    if (repeated === LOOP_TOKENS) return true;
  }
  return false;
}

/** One window while it is written. It holds documents of one kind, one after another. */
class WindowDraft {
  private readonly tokens: number[] = [];
  private readonly choose: Choose;
  private readonly drawSeed: bigint;
  private readonly kind: OpeningKind;
  /** The tokens that come next, whatever the model samples. */
  private forced: number[] = [];
  private endsIgnored = 0;

  constructor(
    private readonly plan: TextPlan,
    window: number,
  ) {
    this.choose = choicesOf(plan, window);
    this.drawSeed = splitMix64(plan.seed, 2 * window + 1);
    this.kind = chooseKind(plan.openings, this.choose);
    this.openDocument([]);
  }

  drawAt(position: number): number {
    return unitDraw(this.drawSeed, position);
  }

  /** Appends the model's token, unless another is due in its place, and returns the one that it appended. */
  append(sampled: number): number {
    if (this.forced.length === 0) this.steer(sampled);
    const token = this.forced.shift() ?? sampled;
    this.tokens.push(token);
    return token;
  }

  /** To start mid-document, a window moves its first tokens to its end, where they begin another document. */
  finish(): number[] {
    const { tokens, plan } = this;
    const { start, separator } = plan.openings;
    if (this.isChat || this.choose(100) >= MID_DOCUMENT_PERCENT) return tokens;
    const cut = start.length + 1 + this.choose(Math.ceil(MAX_CUT_SHARE * plan.seqLen));
    return [...start, ...tokens.slice(cut), ...separator, ...tokens.slice(0, cut)].slice(0, plan.seqLen);
  }

  private get isChat(): boolean {
    return this.kind === 'chat' || this.kind === 'open-chat';
  }

  private steer(sampled: number): void {
    const { special, endOfText, separator, newline } = this.plan.openings;
    const isLooping = this.tokens.length % LOOP_CHECK_INTERVAL === 0 && endsInLoop(this.tokens);
    // In a chat the end of a turn leads to the next turn.
    const hasEnded = this.isChat ? sampled === endOfText : special.has(sampled);
    if (hasEnded && !isLooping && !this.isChat && this.endsIgnored++ < IGNORED_ENDS)
      this.forced = [...newline];
    else if (hasEnded || isLooping) this.openDocument(separator);
  }

  private openDocument(separator: readonly number[]): void {
    const { byKind, start } = this.plan.openings;
    const openings = byKind.get(this.kind) ?? [];
    const opening = openings[this.choose(openings.length)] ?? [];
    // A bare opening may be the separator itself.
    this.forced = [...(opening[0] === separator[0] ? [] : separator), ...start, ...opening];
    this.endsIgnored = 0;
  }
}

interface BatchRequest {
  readonly first: number;
  readonly windows: number;
  /** Is told how many tokens each window has so far. */
  readonly onPosition?: (position: number) => void;
}

export async function writeBatch(sampler: Sampler, plan: TextPlan, batch: BatchRequest): Promise<number[][]> {
  const { first, windows: length, onPosition } = batch;
  const drafts = Array.from({ length }, (_, index) => new WindowDraft(plan, first + index));
  // Every opening has a token, so none of these zeros is used.
  let tokens = drafts.map((draft) => draft.append(0));
  let draws = drafts.map((draft) => draft.drawAt(0));
  for (let position = 1; position < plan.seqLen; position++) {
    const sampling = sampler.sampleNext({ first, position: position - 1, tokens, draws });
    // The next draws are made while the engine works.
    draws = drafts.map((draft) => draft.drawAt(position));
    const sampled = await sampling;
    tokens = drafts.map((draft, index) => draft.append(sampled[index] ?? 0));
    onPosition?.(position + 1);
  }
  return drafts.map((draft) => draft.finish());
}
