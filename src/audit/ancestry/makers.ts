/**
 * Decides which earlier run made a frozen input, or a file in it. Equal bytes are not always enough: two models of one
 * family share a tokenizer, and a run that is wrongly taken for an ancestor would be exported with the other.
 */
import { posix } from 'node:path';
import type { Evidence, FileDigest } from '../../events/values.js';
import { isModelCompanion, isWeightsFile } from '../../evidence/model/names.js';
import { nonEmptyFiles } from '../../projections/run/looks.js';
import type { BlobLookup } from '../../projections/run/rules.js';
import { isCodeOrConfigFile } from '../../store/manifest.js';

/** Files that many folders hold, whoever made them. */
const BOILERPLATE = /(^|\/)(\.[^/]+|_SUCCESS|(LICEN[CS]E|NOTICE|README)[^/]*)$/i;

export interface Sealing {
  readonly seq: number;
  readonly run: string;
  readonly folder: string;
  readonly outputs: readonly Evidence[];
}

export interface Freezing {
  readonly seq: number;
  readonly run: string;
  /** The run's folder, and its working tree if that is another. */
  readonly folders: readonly string[];
  readonly input: Evidence;
}

/** The seqs of the seals behind an input. */
export interface InputMakers {
  /** The seal that holds the whole input. */
  readonly whole: number | null;
  /** Otherwise, by the path of each file in it that a seal holds. */
  readonly files: ReadonlyMap<string, number>;
}

interface SealedContent {
  readonly sealing: Sealing;
  readonly path: string;
}

interface SealIndex {
  /** One entry for each seal that holds the content. */
  readonly byDigest: Map<string, SealedContent[]>;
  /** By digest and absolute path. */
  readonly byPlace: Map<string, Sealing[]>;
}

type Likeness = 'same' | 'edited' | 'another model';

function digestsByPath(files: readonly FileDigest[]): Map<string, string> {
  return new Map(files.map(({ path, digest }) => [posix.normalize(path), digest]));
}

/** Call `of` only once the whole history has been added. */
export class Makers {
  readonly sealings: Sealing[] = [];
  readonly freezings: Freezing[] = [];
  private index: SealIndex | undefined;
  private frozenAt: Map<string, number> | undefined;
  private readonly sealedFiles = new Map<Sealing, Map<string, string>>();
  private readonly known = new Map<Freezing, InputMakers>();

  constructor(private readonly blob: BlobLookup) {}

  of(freezing: Freezing): InputMakers {
    const makers = this.known.get(freezing) ?? this.find(freezing);
    this.known.set(freezing, makers);
    return makers;
  }

  private find(freezing: Freezing): InputMakers {
    const { input } = freezing;
    const files = new Map<string, number>();
    const whole =
      input.bytes > 0
        ? (this.sealedInPlace(freezing, input) ?? this.originals(freezing, input)[0]?.sealing)
        : undefined;
    if (whole || input.kind === 'file') return { whole: whole?.seq ?? null, files };
    const own = digestsByPath(nonEmptyFiles(input, this.blob));
    const known = new Map<string, Likeness>();
    for (const [path, digest] of own) {
      const likeness = (sealed: SealedContent): Likeness => {
        const [here, there] = [posix.dirname(path), posix.dirname(sealed.path)];
        const key = `${sealed.sealing.seq}\0${here}\0${there}`;
        const found = known.get(key) ?? this.likenessOf(own, here, sealed.sealing, there);
        known.set(key, found);
        return found;
      };
      const originals = BOILERPLATE.test(path) ? [] : this.originals(freezing, { path, digest });
      const isMetadata = path.endsWith('.json') || isCodeOrConfigFile(path);
      const original =
        originals.find((each) => likeness(each) === 'same') ??
        originals.find((each) => !isMetadata && likeness(each) === 'edited');
      const maker = this.sealedInPlace(freezing, { path, digest }) ?? original?.sealing;
      if (maker) files.set(path, maker.seq);
    }
    return { whole: null, files };
  }

  /** The newest earlier seal of this content at this very path. */
  private sealedInPlace({ seq, run, folders }: Freezing, { path, digest }: FileDigest): Sealing | undefined {
    const { byDigest, byPlace } = this.sealed();
    if (!byDigest.has(digest)) return undefined;
    return folders
      .flatMap((folder) => byPlace.get(`${digest} ${posix.resolve(folder, path)}`) ?? [])
      .findLast((sealing) => sealing.seq < seq && sealing.run !== run);
  }

  /** The seals that a copy may have come from, oldest first. */
  private originals({ seq, run }: Freezing, { digest }: FileDigest): SealedContent[] {
    return (this.sealed().byDigest.get(digest) ?? []).filter(
      (each) =>
        each.sealing.run !== run &&
        each.sealing.seq < Math.min(seq, this.firstFrozenAt(digest)) &&
        !this.isSavedWithModel(each),
    );
  }

  private isSavedWithModel({ sealing, path }: SealedContent): boolean {
    return isModelCompanion(path) && [...this.filesOf(sealing).keys()].some(isWeightsFile);
  }

  /** Compares the files that an input's folder and a sealed one have under the same names. */
  private likenessOf(own: Map<string, string>, here: string, sealing: Sealing, there: string): Likeness {
    const prefix = there === '.' ? '' : `${there}/`;
    const differing = [...this.filesOf(sealing)].filter(
      ([path, digest]) =>
        path.startsWith(prefix) &&
        (own.get(posix.join(here, path.slice(prefix.length))) ?? digest) !== digest,
    );
    if (differing.length === 0) return 'same';
    return differing.some(([path]) => isWeightsFile(path)) ? 'another model' : 'edited';
  }

  private filesOf(sealing: Sealing): Map<string, string> {
    const files =
      this.sealedFiles.get(sealing) ??
      digestsByPath(sealing.outputs.flatMap((output) => nonEmptyFiles(output, this.blob)));
    this.sealedFiles.set(sealing, files);
    return files;
  }

  private contentsOf(evidence: Evidence): FileDigest[] {
    return evidence.kind === 'file' ? [evidence] : [evidence, ...nonEmptyFiles(evidence, this.blob)];
  }

  private sealed(): SealIndex {
    if (this.index) return this.index;
    const { byDigest, byPlace } = (this.index = { byDigest: new Map(), byPlace: new Map() } as SealIndex);
    for (const sealing of this.sealings) {
      for (const { path, digest } of sealing.outputs.flatMap((output) => this.contentsOf(output))) {
        const place = `${digest} ${posix.resolve(sealing.folder, path)}`;
        const same = byDigest.get(digest) ?? [];
        if (same.at(-1)?.sealing !== sealing) same.push({ sealing, path });
        byDigest.set(digest, same);
        const here = byPlace.get(place) ?? [];
        here.push(sealing);
        byPlace.set(place, here);
      }
    }
    return this.index;
  }

  /** Bytes that were an input before they were sealed came from outside, and were only copied. */
  private firstFrozenAt(digest: string): number {
    if (!this.frozenAt) {
      this.frozenAt = new Map();
      const listed = new Set<string>();
      for (const { seq, input } of this.freezings) {
        if (listed.size === listed.add(input.digest).size) continue;
        for (const file of this.contentsOf(input))
          if (this.sealed().byDigest.has(file.digest) && !this.frozenAt.has(file.digest))
            this.frozenAt.set(file.digest, seq);
      }
    }
    return this.frozenAt.get(digest) ?? Infinity;
  }
}
