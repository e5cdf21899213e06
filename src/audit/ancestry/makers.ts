/**
 * Decides which earlier run made a frozen input, or a file in it. Equal bytes are not always enough: two models of one
 * family share a tokenizer, and a run that is wrongly taken for an ancestor would be exported with the other.
 */
import { posix } from 'node:path';
import type { Evidence, FileDigest } from '../../events/values.js';
import { isModelCompanion, isWeightsFile } from '../../evidence/model/names.js';
import { nonEmptyFiles } from '../../projections/run/looks.js';
import type { BlobLookup } from '../../projections/run/rules.js';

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

function digestsByPath(files: readonly FileDigest[]): Map<string, string> {
  return new Map(files.map(({ path, digest }) => [posix.normalize(path), digest]));
}

/** Call `of` only once the whole history has been added. */
export class Makers {
  readonly sealings: Sealing[] = [];
  readonly freezings: Freezing[] = [];
  private sealed: Map<string, SealedContent[]> | undefined;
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
    const whole = input.bytes > 0 ? this.makerOf(freezing, input, () => false) : null;
    const files = new Map<string, number>();
    if (whole !== null || input.kind === 'file') return { whole, files };
    const own = digestsByPath(nonEmptyFiles(input, this.blob));
    const verdicts = new Map<string, boolean>();
    for (const [path, digest] of own) {
      const maker = this.makerOf(freezing, { path, digest }, (sealed) => {
        if (isWeightsFile(path)) return false;
        const [here, there] = [posix.dirname(path), posix.dirname(sealed.path)];
        const key = `${sealed.sealing.seq}\0${here}\0${there}`;
        verdicts.set(key, verdicts.get(key) ?? this.isOtherFolder(own, here, sealed.sealing, there));
        return BOILERPLATE.test(path) || verdicts.get(key) === true;
      });
      if (maker !== null) files.set(path, maker);
    }
    return { whole, files };
  }

  /** A seal counts if the file lies where it was sealed. For a copy, the first run to have made those bytes counts. */
  private makerOf(
    { seq, run, folders }: Freezing,
    { path, digest }: FileDigest,
    isCoincidence: (sealed: SealedContent) => boolean,
  ): number | null {
    const earlier = this.sealedWith(digest).filter(({ sealing }) => sealing.seq < seq && sealing.run !== run);
    if (earlier.length === 0) return null;
    const places = folders.map((folder) => posix.resolve(folder, path));
    const inPlace = earlier.findLast((each) =>
      places.includes(posix.resolve(each.sealing.folder, each.path)),
    );
    if (inPlace) return inPlace.sealing.seq;
    const original = earlier.find(
      (each) =>
        each.sealing.seq < this.firstFrozenAt(digest) && !this.isSavedWithModel(each) && !isCoincidence(each),
    );
    return original?.sealing.seq ?? null;
  }

  private isSavedWithModel({ sealing, path }: SealedContent): boolean {
    return isModelCompanion(path) && [...this.filesOf(sealing).keys()].some(isWeightsFile);
  }

  /** Whether an input's folder and a sealed one have different files under one name. */
  private isOtherFolder(own: Map<string, string>, here: string, sealing: Sealing, there: string): boolean {
    const prefix = there === '.' ? '' : `${there}/`;
    return [...this.filesOf(sealing)].some(
      ([path, digest]) =>
        path.startsWith(prefix) &&
        (own.get(posix.join(here, path.slice(prefix.length))) ?? digest) !== digest,
    );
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

  private sealedWith(digest: string): SealedContent[] {
    if (!this.sealed) {
      this.sealed = new Map();
      for (const sealing of this.sealings) {
        for (const file of sealing.outputs.flatMap((output) => this.contentsOf(output))) {
          const same = this.sealed.get(file.digest) ?? [];
          same.push({ sealing, path: file.path });
          this.sealed.set(file.digest, same);
        }
      }
    }
    return this.sealed.get(digest) ?? [];
  }

  /** Bytes that were an input before they were sealed came from outside, and were only copied. */
  private firstFrozenAt(digest: string): number {
    if (!this.frozenAt) {
      this.frozenAt = new Map();
      const listed = new Set<string>();
      for (const { seq, input } of this.freezings) {
        if (listed.size === listed.add(input.digest).size) continue;
        for (const file of this.contentsOf(input))
          if (this.sealed?.has(file.digest) && !this.frozenAt.has(file.digest))
            this.frozenAt.set(file.digest, seq);
      }
    }
    return this.frozenAt.get(digest) ?? Infinity;
  }
}
