/** The files that may be added beside a model. Any other might be read by some loader, so it is an alteration. */
import { isProvenJunk } from '../../platform/files/junk.js';

export type Harmless = 'card' | 'licence' | 'signature' | 'picture' | 'bookkeeping';

const BY_NAME: readonly (readonly [Harmless, RegExp])[] = [
  [
    'licence',
    /(^|\/)((LICEN[CS]E|COPYING|NOTICE|USE_POLICY)([-_][\w-]+)?(\.(txt|md|rst|pdf))?|CITATION\.(cff|bib))$/i,
  ],
  ['card', /\.(md|pdf)$|(^|\/)(README|MODEL_?CARD)(\.(txt|rst))?$/i],
  [
    'signature',
    /\.(sig|asc|minisig|pem|pub|sigstore|sigstore\.json|intoto\.jsonl|sha256|bundle|head)$|(^|\/)(SHA256SUMS|ledger\.key)$/,
  ],
  ['picture', /\.(png|jpe?g|gif|svg|webp)$/i],
  ['bookkeeping', /(^|\/)(\.git|\.gitattributes|\.gitignore|Thumbs\.db|desktop\.ini)$/],
  // What `hf download --local-dir` and ModelScope record of a download.
  [
    'bookkeeping',
    /(^|\/)(\.cache\/huggingface|\.huggingface)\/(.+\.(metadata|lock|incomplete)|CACHEDIR\.TAG|trees\/\w+\.json)$|(^|\/)\.(msc|mdl|mv)$/,
  ],
];

/** `path` is inside the folder `root`. */
export function harmlessKind(root: string, path: string): Harmless | undefined {
  const [kind] = BY_NAME.find(([, pattern]) => pattern.test(path)) ?? [];
  return kind ?? (isProvenJunk(root, path) ? 'bookkeeping' : undefined);
}
