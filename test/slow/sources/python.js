/** Virtual environments for the tests of Python's imports. They see the packages of the `python` on PATH. */
import { join } from 'node:path';

/** Returns a program's output, and throws unless it succeeds. */
export async function succeed(box, command, ...args) {
  const { status, stdout, stderr } = await box.spawn(command, args).done;
  if (status !== 0) throw new Error(`${command} ${args.join(' ')} exited ${status}: ${stderr}`);
  return stdout;
}

/** Creates and activates an environment, and returns its site-packages. Both are relative to the work folder. */
export async function makeEnvironment(box, folder) {
  const script = `import sys, sysconfig, venv
venv.create(sys.argv[1], symlinks=True)
print(sysconfig.get_path("purelib"), "python%d.%d" % sys.version_info[:2], sep="\\n")`;
  const [shared, version] = (await succeed(box, 'python', '-c', script, folder)).split('\n');
  const site = join(folder, 'lib', version, 'site-packages');
  box.write(join(site, 'shared.pth'), `${shared}\n`);
  box.env.PATH = `${box.path(folder, 'bin')}:${box.env.PATH}`;
  return site;
}

export function installEditable(box, ...args) {
  const offline = ['--no-build-isolation', '--no-deps', '--no-index', '--disable-pip-version-check'];
  return succeed(box, 'python', '-m', 'pip', 'install', ...offline, '--editable', ...args);
}
