/** What a `distill` command asks for, and which of its flags exclude each other. */
import { TritiumError } from '../../../errors.js';
import type { EngineRequest } from '../config/engine-keys.js';
import type { TextOptions } from '../data/documents.js';
import type { TokenizerVersion } from '../model/tokenizer-files.js';
import type { QuantiserKind } from '../rules/params.js';
import type { TeacherKind } from './defaults.js';

interface MethodFlags {
  readonly quantiser?: QuantiserKind;
  readonly for?: 'llama.cpp';
  readonly planes?: number;
  readonly bits?: number;
  /** In bytes. */
  readonly size?: number;
}

export interface DistillRequest extends MethodFlags, Pick<TextOptions, 'onSkipped'> {
  readonly modelFolder: string;
  readonly output: string;
  readonly text?: string;
  readonly textField?: string;
  readonly generatedShare?: number;
  readonly heldOut?: string;
  readonly heldOutTokens?: number;
  readonly steps?: number;
  readonly seqLen?: number;
  readonly windowsPerStep?: number;
  readonly teacher?: TeacherKind;
  /** A u64 in decimal. */
  readonly seed?: string;
  readonly lr?: number;
  readonly checkpointEvery?: number;
  readonly budget?: string;
  readonly engine?: EngineRequest['engine'];
  readonly cudaDevice?: number;
  readonly fresh?: boolean;
  readonly tokenizerVersion?: TokenizerVersion;
}

function refuse(message: string): never {
  throw new TritiumError('input', message);
}

/** Returns the method that the flags name, if any. `--bits` names none, since two methods take it. */
export function namedQuantiser(flags: MethodFlags): QuantiserKind | undefined {
  const choices: [flag: string, kind: QuantiserKind | undefined][] = [
    [`--quantiser ${flags.quantiser ?? ''}`, flags.quantiser],
    ['--for llama.cpp', flags.for && 'blocks'],
    ['--size', flags.size === undefined ? undefined : 'blocks'],
    ['--planes', flags.planes === undefined ? undefined : 'absmean'],
  ];
  const named = choices.filter(([, kind]) => kind !== undefined);
  const [flag, kind] = named[0] ?? [];
  const other = named.find(([, each]) => each !== kind);
  if (other) refuse(`${String(flag)} and ${other[0]} ask for different methods; choose one of the two`);
  if (flags.bits === undefined) return kind;
  if (kind === 'absmean')
    refuse(
      '--bits belongs to --quantiser ladder, and --planes to --quantiser absmean; choose one of the two',
    );
  if (flags.size !== undefined) refuse('--size takes the place of --bits; choose one of the two');
  return kind;
}

/** Returns the teacher's share of a new campaign's windows, or undefined if that depends on the text's length. */
export function impliedShare(request: DistillRequest, kind: QuantiserKind): number | undefined {
  const { text, teacher = 'live', generatedShare: share } = request;
  const cacheFlag = teacher === 'live' ? undefined : `--teacher ${teacher}`;
  const textOnly = kind === 'absmean' ? 'absmean' : cacheFlag;
  if (textOnly !== undefined) {
    if (share) refuse(`${textOnly} trains only on --text; leave out one of it and --generated-share`);
    return text === undefined ? refuse(`${textOnly} trains only on --text; give one`) : 0;
  }
  if (text !== undefined) return share;
  if (share !== undefined && share < 1)
    refuse(`--generated-share ${share} leaves a part to --text; give one, or leave out the share`);
  return 1;
}
