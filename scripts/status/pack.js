// Writes dist/status.pack, which bin/pack.js loads: the modules of `status` and `runs` as one script, with V8's code for it.
import { readFileSync, writeFileSync } from 'node:fs';
import { posix } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { Script } from 'node:vm';
import ts from 'typescript';
import { nodeBuild, PACK } from '../../bin/pack.js';

const DIST = new URL('../../dist/', import.meta.url);
const ENTRIES = ['platform/address-space.js', 'cli/status/main.js', 'cli/main.js', 'cli/commands/runs.js'];
const compilerOptions = {
  module: ts.ModuleKind.CommonJS,
  target: ts.ScriptTarget.ES2023,
  esModuleInterop: true,
  removeComments: true,
};

/** CommonJS has no `import.meta`, and its `require` must not clash with a module's own. */
function asCommonJs(context) {
  const visit = (node) => {
    if (ts.isPropertyAccessExpression(node) && node.getText() === 'import.meta.url')
      return ts.factory.createIdentifier('moduleUrl');
    if (ts.isIdentifier(node) && node.text === 'require') return ts.factory.createIdentifier('ownRequire');
    return ts.visitEachChild(node, visit, context);
  };
  return visit;
}

/** The list of commands and the recipes load on demand what neither `status` nor `runs` asks for. */
function importsOf(name, code) {
  const pattern = /^(recipes\/|cli\/main\.js)/.test(name)
    ? /^.*= require\("(\.[^"]+)"\)/gm
    : /require\(["'](\.[^"']+)["']\)/g;
  return [...code.matchAll(pattern)].map(([, path]) => posix.join(posix.dirname(name), path));
}

const [sources, functions, names] = [[], [], new Set(ENTRIES)];
for (const name of names) {
  const source = readFileSync(new URL(name, DIST));
  const options = { compilerOptions, transformers: { before: [asCommonJs] } };
  const code = ts.transpileModule(source.toString(), options).outputText;
  sources.push(source);
  functions.push(`${JSON.stringify(name)}: function (exports, require, moduleUrl) {\n${code}}`);
  for (const imported of importsOf(name, code)) names.add(imported);
}
const script = `({${functions.join(',\n')}})`;
// V8 would otherwise compile each function only when it is first called. It accepts the code only under equal flags.
setFlagsFromString('--no-lazy');
const compiled = new Script(script);
setFlagsFromString('--lazy');
const parts = [Buffer.from(script), compiled.createCachedData(), ...sources];
const header = JSON.stringify({
  node: nodeBuild(),
  names: [...names],
  sizes: parts.map(({ length }) => length),
});
writeFileSync(PACK, Buffer.concat([Buffer.from(`${header}\n`), ...parts]));
