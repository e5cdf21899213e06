/** Which logs and witnesses to trust, and how many witnesses are enough (c2sp.org/tlog-policy). */
import { TritiumError } from '../errors.js';
import { KEY_TYPES, NoteError, parseVerifier, type Verifier } from './signed-note.js';

const NO_QUORUM = 'none';

export interface Witness {
  readonly name: string;
  readonly key: string;
  readonly verifier: Verifier;
  /** The prefix of its `add-checkpoint` route. A witness without a URL is trusted, but never contacted. */
  readonly url: string | null;
}

type Member = Witness | { readonly threshold: number; readonly members: readonly Member[] };

export interface Policy {
  readonly logs: readonly string[];
  readonly witnesses: readonly Witness[];
  readonly quorum: Member | null;
}

class LineError extends Error {}

function checkedUrl(url: string | undefined): string | null {
  if (url === undefined) return null;
  if (/^https?:\/\//.test(url) && URL.canParse(url)) return url.replace(/\/+$/, '');
  throw new LineError(`${url} is not a URL; write it like https://witness.example`);
}

class PolicyBuilder {
  readonly logs: string[] = [];
  readonly witnesses: Witness[] = [];
  quorum: Member | null | undefined;
  private readonly named = new Map<string, Member>();
  private readonly grouped = new Set<string>();
  private readonly keys = new Set<string>();

  read([keyword, ...fields]: string[]): void {
    const [first, second, third] = fields;
    if (keyword === 'log' && first && fields.length <= 2) {
      this.newKey(first, KEY_TYPES.log);
      this.logs.push(first);
    } else if (keyword === 'witness' && first && second && fields.length <= 3) {
      const verifier = this.newKey(second, KEY_TYPES.witness);
      const witness = { name: first, key: second, verifier, url: checkedUrl(third) };
      this.define(first, witness);
      this.witnesses.push(witness);
    } else if (keyword === 'group' && first && second && third) {
      this.define(first, this.group(second, fields.slice(2)));
    } else if (keyword === 'quorum' && first && fields.length === 1) {
      if (this.quorum !== undefined) throw new LineError('this is a second quorum; keep one');
      this.quorum = first === NO_QUORUM ? null : this.lookUp(first);
    } else {
      throw new LineError(
        'write `log KEY`, `witness NAME KEY [URL]`, `group NAME all|any|COUNT MEMBER…` or `quorum NAME`',
      );
    }
  }

  private newKey(text: string, type: number): Verifier {
    const verifier = parseVerifier(text, type);
    const bytes = verifier.bytes.toString('hex');
    if (this.keys.has(bytes)) throw new LineError('this key is listed already; keep one');
    this.keys.add(bytes);
    return verifier;
  }

  private define(name: string, member: Member): void {
    if (name === NO_QUORUM || this.named.has(name))
      throw new LineError(`the name ${name} is taken; rename it`);
    this.named.set(name, member);
  }

  private lookUp(name: string): Member {
    const member = this.named.get(name);
    if (!member) throw new LineError(`there is no witness or group ${name} above this line; define it first`);
    return member;
  }

  private group(written: string, names: readonly string[]): Member {
    const threshold = written === 'all' ? names.length : written === 'any' ? 1 : Number(written);
    if (!/^(all|any|\d+)$/.test(written) || threshold < 1 || threshold > names.length) {
      throw new LineError(`the threshold must be all, any, or from 1 to ${names.length}`);
    }
    const members = names.map((name) => {
      if (this.grouped.has(name)) throw new LineError(`${name} would count twice; put it in one group only`);
      this.grouped.add(name);
      return this.lookUp(name);
    });
    return { threshold, members };
  }
}

export function parsePolicy(text: string, path: string): Policy {
  const builder = new PolicyBuilder();
  text.split(/\r\n?|\n/).forEach((line, index) => {
    if (/^\s*(#|$)/.test(line)) return;
    try {
      builder.read(line.trim().split(/[ \t]+/));
    } catch (error) {
      if (!(error instanceof LineError || error instanceof NoteError)) throw error;
      const remedy =
        error instanceof NoteError ? "; copy it whole from its owner (a witness's has type 4)" : '';
      throw new TritiumError('input', `${path}:${index + 1}: ${error.message}${remedy}`);
    }
  });
  const { logs, witnesses, quorum } = builder;
  if (quorum !== undefined) return { logs, witnesses, quorum };
  throw new TritiumError(
    'input',
    `${path}: it has no quorum; end it with \`quorum NAME\` or \`quorum none\``,
  );
}

/** Returns the largest tree size that a quorum has cosigned, given each witness's largest. */
export function quorumSize({ quorum }: Policy, sizeBy: (witness: Witness) => number): number {
  const sizeOf = (member: Member): number =>
    'members' in member
      ? (member.members.map(sizeOf).sort((left, right) => right - left)[member.threshold - 1] ?? 0)
      : sizeBy(member);
  return quorum === null ? 0 : sizeOf(quorum);
}
