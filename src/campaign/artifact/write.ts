import { open } from 'node:fs/promises';
import { readFloats } from '../../formats/float-arrays.js';
import type { ExportStatistics, Student } from '../engine/engine.js';
import { tensorOf, type FloatModel } from '../model/folder.js';
import { F32_TYPE, layOutArtifact, SALT_ROWS_TYPE, type Provenance } from './layout.js';

/** Writes the student's planes, with the source's frozen vectors, into the file at `path`. */
export async function writeArtifact(
  path: string,
  parts: { readonly source: FloatModel; readonly student: Student; readonly provenance: Provenance },
): Promise<ExportStatistics> {
  const { source, student, provenance } = parts;
  const { header, tensors, fileBytes } = layOutArtifact(source.config, source.dimensions, provenance);
  const file = await open(path, 'w');
  try {
    await file.writeFile(header);
    await file.truncate(fileBytes);
    for (const { name, offset, bytes } of tensors.filter(({ type }) => type === F32_TYPE)) {
      const { bytesWritten } = await file.write(
        Buffer.from(readFloats(tensorOf(source, name)).buffer),
        0,
        bytes,
        offset,
      );
      if (bytesWritten < bytes)
        throw Object.assign(new Error(`${path} was not written whole`), { code: 'ENOSPC' });
    }
  } finally {
    await file.close();
  }
  const matrices = tensors.filter(({ type }) => type === SALT_ROWS_TYPE);
  return student.exportPlanes(matrices.map(({ offset }) => ({ path, offset })));
}
