import { join } from 'node:path';
import { createNativeEngine } from '../../../dist/recipes/campaign/engine/native.js';
import { writeArtifact } from '../../../dist/recipes/campaign/formats/artifact/layout.js';
import { readSource } from '../../../dist/recipes/campaign/model/folder.js';
import { settingsOf } from '../../engine/support/driving.js';
import { scratchFolder } from '../../formats/helpers.js';
import { writeModel } from './golden-model.js';

export const SOURCE_DIGEST = '232e36f070e4ebba81a97a657b7c217c761b1e0901b604168a102c7d68745bab';
export const GROWN_DIGEST = '32e03f24201cfe45b35f3d0566ece734f056daa512640c11a9c5638f30df8b30';

export function studentSettings(seqLen, planes = 2) {
  return settingsOf({ planes, seqLen });
}

/** Exports the golden model, or one like it, grown and untrained. */
export async function exportGolden(t, { model: changes, receipt = (growth) => growth } = {}) {
  const folder = scratchFolder(t);
  const path = join(folder, 'model.gguf');
  const source = readSource({
    model_dir: writeModel(folder, changes),
    growth: { intermediate_size: 8, seed: '39' },
  });
  const student = await createNativeEngine().loadStudent(source.student, studentSettings(4));
  const provenance = {
    fingerprint: '01'.repeat(32),
    sourceDigest: SOURCE_DIGEST,
    studentDigest: GROWN_DIGEST,
    completedStep: 7,
    planes: 2,
    growth: receipt(source.growth),
  };
  const statistics = await writeArtifact(path, { source: source.model, student, provenance });
  await student.close();
  return { path, statistics };
}
