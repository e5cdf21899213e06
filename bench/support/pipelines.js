/** The pipeline tools that tritium is compared with. */
import { join } from 'node:path';
import { pythonPeer } from './peers.js';
import { timed } from './timing.js';

export const SNAKEMAKE = '9.27.2';
export const DVC = '3.67.1';

export function snakemake(box, folder, ...args) {
  const program = join(pythonPeer('snakemake', [`snakemake==${SNAKEMAKE}`]), 'snakemake');
  return timed(box, [program, ...args], { cwd: box.path(folder), env: { XDG_CACHE_HOME: box.root } });
}

/** Makes a DVC project with these stages, and returns a function that runs `dvc` in it. */
export async function dvcFolder(box, folder, stages) {
  const program = join(pythonPeer('dvc', [`dvc==${DVC}`]), 'dvc');
  const env = { DVC_NO_ANALYTICS: '1', DVC_SITE_CACHE_DIR: join(box.root, 'dvc'), XDG_CONFIG_HOME: box.root };
  const dvc = (...args) => timed(box, [program, ...args], { cwd: box.path(folder), env });
  box.write(`${folder}/dvc.yaml`, { stages });
  // What `dvc init --no-scm` writes, but with analytics and update checks turned off from the start.
  box.write(`${folder}/.dvc/config`, '[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n');
  await dvc('dag', '--dot');
  return dvc;
}
