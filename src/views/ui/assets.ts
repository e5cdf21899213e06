/** The scripts and style sheets of the live page, by the paths at which they are served. */
import { readdirSync, readFileSync } from 'node:fs';
import { packagePath } from '../../platform/installation.js';
import { readPackageFile, readUplotFile, readWebFile } from '../report/web-files.js';

export interface Asset {
  readonly type: string;
  readonly body: string | Buffer;
}

export const SCRIPT = '/assets/ui/main.js';
export const STYLE = '/assets/style.css';
export const ICON = '/assets/icon.svg';

/** What web/ imports from outside itself. An import map would have to be inline, so the imports are rewritten. */
const IMPORTED = new Map([
  [
    'uplot',
    {
      path: '/assets/uplot.js',
      read: () => `${readUplotFile('dist/uPlot.iife.min.js')}\nexport default uPlot;`,
    },
  ],
  [
    'idiomorph',
    {
      path: '/assets/idiomorph.js',
      read: () => `${readPackageFile('idiomorph/dist/idiomorph.min.js')}\nexport { Idiomorph };`,
    },
  ],
  [
    '../../src/ui/routes.js',
    { path: '/assets/routes.js', read: () => readFileSync(packagePath('dist/ui/routes.js'), 'utf8') },
  ],
]);

function script(text: string): Asset {
  const body = text.replace(
    /^(import [^;]* from ')([^']+)/gm,
    (_all, start: string, name: string) => start + (IMPORTED.get(name)?.path ?? name),
  );
  return { type: 'text/javascript; charset=utf-8', body };
}

export function uiAssets(): ReadonlyMap<string, Asset> {
  const files = readdirSync(packagePath('web'), { recursive: true, encoding: 'utf8' }).sort();
  const sheets = files.filter((name) => name.endsWith('.css')).map(readWebFile);
  return new Map([
    ...files
      .filter((name) => name.endsWith('.js'))
      .map((name) => [`/assets/${name}`, script(readWebFile(name))] as const),
    ...[...IMPORTED.values()].map(({ path, read }) => [path, script(read())] as const),
    [
      STYLE,
      { type: 'text/css; charset=utf-8', body: [readUplotFile('dist/uPlot.min.css'), ...sheets].join('\n') },
    ],
    [ICON, { type: 'image/svg+xml', body: readWebFile('ui/icon.svg') }],
  ]);
}
