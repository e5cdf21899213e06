/** The script and the style sheet that a page carries, and the policy that lets nothing else run or load. */
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { packagePath } from '../../platform/installation.js';
import { Markup } from './html.js';

/** Each comes after those that it imports. */
const MODULES = [
  'points.js',
  'labels.js',
  'heights.js',
  'marks.js',
  'plot-options.js',
  'chart.js',
  'main.js',
];

function uplot(name: string): string {
  return readFileSync(createRequire(import.meta.url).resolve(`uplot/${name}`), 'utf8');
}

function own(name: string): string {
  return readFileSync(packagePath(`web/${name}`), 'utf8');
}

/** A browser makes every line end a newline before it takes the digest. */
function joined(texts: readonly string[]): string {
  return texts.join('\n').replace(/\r\n?/g, '\n');
}

function source(text: string): string {
  return `'sha256-${createHash('sha256').update(text).digest('base64')}'`;
}

export function pageAssets(): { policy: string; style: Markup; script: Markup } {
  const style = joined([uplot('dist/uPlot.min.css'), own('report.css')]);
  // An inline module can import nothing, so the modules share one scope.
  const script = joined([
    `/*! uPlot, which draws the charts.\n${uplot('LICENSE')} */`,
    uplot('dist/uPlot.iife.min.js'),
    ...MODULES.map((name) => own(name).replace(/^import [^;]*;/gm, '')),
  ]);
  return {
    policy: `default-src 'none'; script-src ${source(script)}; style-src ${source(style)}; base-uri 'none'; form-action 'none'`,
    style: new Markup(`<style>${style}</style>`),
    script: new Markup(`<script type="module">${script}</script>`),
  };
}
