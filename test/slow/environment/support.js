/** Real virtual environments, and packages to put in them. They need python3 with pip, and no network. */
import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export const output = (program, args, options) =>
  execFileSync(program, args, { encoding: 'utf8', ...options }).trim();

const PYTHON = output('python3', ['-c', 'import sys; print(sys.executable)']);

/** What a Python says of itself, which is the independent answer. */
const DESCRIBE = `import importlib.metadata as m, json, os, platform, re, sys
found = [(re.sub(r'[-_.]+', '-', d.metadata['Name']).lower(), d.version) for d in m.distributions()]
print(json.dumps(dict(prefix=os.path.realpath(sys.prefix), version=platform.python_version(), packages=dict(found[::-1]))))`;

const MAKE_WHEEL = `import sys, zipfile
path, name, version = sys.argv[1:]
info = f'{name}-{version}.dist-info/'
with zipfile.ZipFile(path, 'w') as wheel:
    wheel.writestr(f'{name}.py', 'def main(): pass')
    wheel.writestr(info + 'METADATA', f'Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n')
    wheel.writestr(info + 'WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n')
    wheel.writestr(info + 'entry_points.txt', f'[console_scripts]\\n{name}run = {name}:main\\n')
    wheel.writestr(info + 'RECORD', '')`;

export const describe = (python, options) => JSON.parse(output(python, ['-c', DESCRIBE], options));

export class Venv {
  constructor(folder, packages = {}, flags = []) {
    output(PYTHON, ['-m', 'venv', '--without-pip', ...flags, folder]);
    this.folder = folder;
    this.python = join(folder, 'bin/python');
    this.site = join(folder, 'lib', readdirSync(join(folder, 'lib'))[0], 'site-packages');
    /** The variables of a shell in which it is active. */
    this.env = { PATH: `${join(folder, 'bin')}:${process.env.PATH}` };
    for (const [name, version] of Object.entries(packages)) this.put(name, version);
  }

  /** Returns the command with which the real pip installs a package that has the script NAMErun. */
  pipCommand(name, version) {
    const wheel = join(this.folder, `${name}-${version}-py3-none-any.whl`);
    output(PYTHON, ['-c', MAKE_WHEEL, wheel, name, version]);
    const pip = output(PYTHON, ['-c', 'import pip; print(pip.__path__[0])']);
    return [
      this.python,
      join(pip, '__pip-runner__.py'),
      'install',
      '--quiet',
      '--no-index',
      '--disable-pip-version-check',
      wheel,
    ];
  }

  /** Leaves what pip would, in a thousandth of the time. `origin` is the content of direct_url.json. */
  put(name, version, origin) {
    for (const entry of readdirSync(this.site).filter((each) => each.startsWith(`${name}-`)))
      rmSync(join(this.site, entry), { recursive: true });
    const info = join(this.site, `${name}-${version}.dist-info`);
    mkdirSync(info);
    writeFileSync(join(info, 'METADATA'), `Metadata-Version: 2.1\nName: ${name}\nVersion: ${version}\n`);
    writeFileSync(join(this.site, `${name}.py`), `version = '${version}'`);
    if (origin) writeFileSync(join(info, 'direct_url.json'), JSON.stringify(origin));
  }
}

export function git(folder, ...args) {
  return output('git', ['-c', 'user.name=Ada', '-c', 'user.email=ada@example.org', ...args], {
    cwd: folder,
    stdio: 'pipe',
  });
}
