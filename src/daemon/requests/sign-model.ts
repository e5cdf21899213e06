/** Signs a sealed model in the OpenSSF format, and records the signature. */
import { posix } from 'node:path';
import { TritiumError } from '../../errors.js';
import { changedFiles, describeDifference, type Difference } from '../../evidence/comparison.js';
import { Displacements } from '../../evidence/displacement.js';
import { findSealedModel } from '../../evidence/model/find.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { displayPath, isUtf8Path } from '../../platform/files/names.js';
import { contains, joinUnnormalised } from '../../platform/files/paths.js';
import type { Measured } from '../../platform/hashing/measure.js';
import { folderGone, isFolder } from '../../platform/run-folder.js';
import { manifestOf, signedFiles, type SealedModel } from '../../evidence/model/files.js';
import { modelKeyOf, signModel } from '../../proofs/model-signature.js';
import type { Request, Results } from '../../protocol/requests.js';
import { hashSubject } from '../attest.js';
import { forRun, type RunContext } from '../context.js';
import { runById, type Scope } from './scope.js';

function requireSignable(model: SealedModel): void {
  const refusal = (cause: string): TritiumError =>
    new TritiumError('input', `${model.path} cannot be signed: ${cause}`);
  const [link] = model.unsealed;
  if (link !== undefined) {
    throw refusal(
      `the link ${displayPath(link)} leads to nothing that was sealed; sign a file or folder without it, or have the stage write a copy`,
    );
  }
  const odd = model.files.find(({ name }) => !isUtf8Path(name));
  if (odd) throw refusal(`the name ${displayPath(odd.name)} is not UTF-8; have the stage write another name`);
  if (signedFiles(model).length === 0) throw refusal('it holds no file; name another output');
}

/** The rest of the output may have changed, as when its checkpoints were deleted. */
function differenceIn(
  { output, path }: SealedModel,
  now: Measured,
  blobs: BlobSource,
): Difference | undefined {
  return changedFiles(blobs.listing(output.digest), now.listing ?? [])
    .map((file) => ({ ...file, path: `${output.path}/${file.path}` }))
    .find((file) => contains(path, file.path));
}

/** Returns the SHA-256 of each file by its name, and the junk files beside them. It throws unless the model is as sealed. */
async function hashModel(
  { ledger, run, scanner }: RunContext,
  model: SealedModel,
): Promise<{ digests: Map<string, string>; junk: string[] }> {
  const displacement = new Displacements(ledger.state, ledger.store).of(run);
  if (displacement?.outputs().some(({ path, now }) => path === model.output.path && !now)) {
    throw new TritiumError(
      'unestablished',
      `the output ${model.output.path} of run ${run.id} was deleted or replaced after a later run took its place; sign that run's instead`,
    );
  }
  // Only a scan of the folder shows a file that was added.
  const isScanned = !displacement && model.kind === 'folder';
  const measured = isScanned ? await scanner.output(model.output.path) : undefined;
  const difference = measured && differenceIn(model, measured, ledger.store.blobs);
  if (difference) {
    throw new TritiumError(
      'altered',
      `the sealed output ${describeDifference(difference)}; undo that to have it signed`,
    );
  }
  const digests = new Map<string, string>();
  for (const file of signedFiles(model)) {
    const path = displacement?.locate(file.path) ?? joinUnnormalised(run.folder, file.path);
    digests.set(file.name, (await hashSubject(file, path, 'signed')).digest.sha256);
  }
  const junk = (measured?.unchecked ?? [])
    .filter(({ reason }) => reason === 'ignored' || reason === 'special')
    .map(({ path }) => posix.join(model.output.path, path))
    .flatMap((path) => (contains(model.path, path) ? [path.slice(model.path.length + 1)] : []));
  return { digests, junk };
}

/** A repeated request reads the files again, and then returns the signature that the ledger has. */
export function signOutput(scope: Scope, request: Request<'sign'>): Promise<Results['sign']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  return runners.inTurn(run.folder, async () => {
    if (!isFolder(run.folder)) throw folderGone(run.folder);
    const { blobs } = ledger.store;
    const model = findSealedModel(run, request.path, blobs);
    requireSignable(model);
    const { digests, junk } = await hashModel(forRun(scope, run), model);
    const { stage, path: output, digest } = model.output;
    // A run that is under way may have voided the seal while its files were read.
    if (findSealedModel(run, model.path, blobs).output.digest !== digest)
      throw new TritiumError('unestablished', `${output} was sealed again meanwhile; repeat the command`);
    const manifest = manifestOf(model, digests);
    const key = modelKeyOf(ledger.signer);
    let signed = run.signatures.get(model.path);
    if (signed?.digest !== digest || signed.public_key !== key.pem) {
      const signature = blobs.put(signModel(manifest, key));
      signed = { stage, output, digest, path: model.path, public_key: key.pem, signature };
      ledger.append(run, [{ type: 'model.signed', data: signed }]);
    }
    ledger.anchor();
    const extra = junk.filter((name) => !manifest.ignored.some((path) => contains(path, name)));
    return { ...signed, files: digests.size, links: [...model.links], extra };
  });
}
