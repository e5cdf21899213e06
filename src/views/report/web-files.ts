/** Reads the scripts and style sheets that pages need. */
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { packagePath } from '../../platform/installation.js';

export function readPackageFile(specifier: string): string {
  return readFileSync(createRequire(import.meta.url).resolve(specifier), 'utf8');
}

export function readUplotFile(name: string): string {
  return readPackageFile(`uplot/${name}`);
}

export function readWebFile(name: string): string {
  return readFileSync(packagePath(`web/${name}`), 'utf8');
}
