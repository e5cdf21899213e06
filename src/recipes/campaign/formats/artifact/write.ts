import { open } from 'node:fs/promises';
import { readFloats } from '../../../../formats/float-arrays.js';
import { F32_TYPE, layOutArtifact, type Ladder, type Provenance } from '../../artifact/layout.js';
import type { ExportStatistics, Student } from '../../engine/engine.js';
import { tensorOf, type FloatModel } from '../../model/folder.js';
import { streamNormsOf } from '../../rules/tensors.js';
import type { GgufTensor } from '../gguf.js';

/** Writes what the student trained, with the source's frozen vectors, into the file at `path`. */
export async function writeArtifact(
  path: string,
  parts: {
    readonly source: FloatModel;
    readonly student: Student;
    readonly provenance: Provenance;
    readonly ladder?: Ladder;
  },
): Promise<ExportStatistics> {
  const { source, student, provenance, ladder } = parts;
  const { header, tensors, fileBytes } = layOutArtifact(source.config, source.dimensions, provenance, ladder);
  const trainedNorms = ladder ? streamNormsOf(source.dimensions) : [];
  const isTrained = ({ name, type }: GgufTensor) =>
    type !== F32_TYPE || trainedNorms.some((norm) => norm.name === name);
  const file = await open(path, 'w');
  try {
    await file.writeFile(header);
    await file.truncate(fileBytes);
    for (const { name, offset, bytes } of tensors.filter((tensor) => !isTrained(tensor))) {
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
  return student.exportPlanes(tensors.filter(isTrained).map(({ offset }) => ({ path, offset })));
}
