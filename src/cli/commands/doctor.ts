import { realpathSync } from 'node:fs';
import { userInfo } from 'node:os';
import type { Command } from 'commander';
import { surveyIsolation } from '../../client/isolation.js';
import { errorMessage, EXIT_STATUS } from '../../errors.js';
import { temporaryHomeWarning } from '../../platform/home-safety.js';
import { Home } from '../../platform/home.js';
import { builtPath } from '../../platform/installation.js';
import { hasUserManager, lingers, systemdTool, userManagerStopTimeout } from '../../platform/systemd.js';
import { loadDependencies } from '../../recipes/index.js';
import type { Diagnosis, RecipeDependencies } from '../../recipes/recipe.js';
import { DAEMON_REMEDY, namespacesRemedy } from '../../views/isolation-remedy.js';
import { table } from '../../views/screen.js';
import { printResult, type JsonFlag } from '../shared/io.js';

const NATIVE_FILES = [
  'tritium-guard',
  'tritium-exec',
  'tritium-job-reports.so',
  'tritium-own-writes.so',
  'tritium_os.node',
  'tritium_engine.node',
];

const ISOLATED_BY = {
  namespaces: 'stages are isolated by namespaces',
  landlock: 'stages are isolated by Landlock alone, and in place they read the working tree',
  none: 'stages are not isolated, so they can read the signing key and holdouts',
};

/** `remedy` holds lines that are too long for the table, with commands to paste. */
type Check = Diagnosis & { readonly remedy?: readonly string[] };

function diagnoseNative(): Diagnosis {
  try {
    NATIVE_FILES.forEach(builtPath);
    return { name: 'native', state: 'ok', detail: 'the guard and the addons are built' };
  } catch (error) {
    return { name: 'native', state: 'missing', detail: errorMessage(error) };
  }
}

function diagnoseHome(): Diagnosis[] {
  const detail = temporaryHomeWarning(new Home());
  return detail === undefined ? [] : [{ name: 'home', state: 'note', detail }];
}

async function diagnoseIsolation(): Promise<Check[]> {
  const name = 'isolation';
  const { here, daemon, silence } = await surveyIsolation(new Home());
  const { method, reason } = daemon ?? here;
  const unconfirmed: Check[] =
    silence === undefined
      ? []
      : [{ name, state: 'note', detail: `the daemon did not say whether that holds for it: ${silence}` }];
  if (reason === undefined) return [{ name, state: 'ok', detail: ISOLATED_BY[method] }, ...unconfirmed];
  const guard = realpathSync(builtPath('tritium-guard'));
  const remedies = [
    ...(reason === here.reason ? [] : [DAEMON_REMEDY]),
    ...(here.reason === undefined ? [] : [namespacesRemedy(here.reason, guard)]),
  ];
  const remedy = remedies.flatMap((lines) => ['', ...lines]).slice(1);
  return [{ name, state: 'note', detail: `${ISOLATED_BY[method]}: ${reason}`, remedy }, ...unconfirmed];
}

/** Returns whether a shutdown stops this service's stages cleanly, or undefined if the service is not running. */
async function stopsStages(manager: '--user' | '--system', service: string): Promise<boolean | undefined> {
  if ((await systemdTool('systemctl', manager, 'is-active', service)) === undefined) return undefined;
  const stages = service.replace('tritiumd', 'tritium-stages');
  return (await systemdTool('systemctl', manager, 'is-active', stages)) !== undefined;
}

/** Lists what would cut stages short at a logout or a shutdown, each with its remedy. */
async function systemdNotes(): Promise<string[]> {
  const { username } = userInfo();
  const [template, userUnit, hasLinger, timeout] = await Promise.all([
    stopsStages('--system', `tritiumd@${username}`),
    stopsStages('--user', 'tritiumd'),
    lingers(),
    userManagerStopTimeout(),
  ]);
  const notes: string[] = [];
  if ((template ?? userUnit) === false)
    notes.push(
      'the service has old units, so a shutdown does not stop stages cleanly; repeat `tritium units` with --force',
    );
  if (template !== undefined) return notes;
  if (!hasLinger)
    notes.push(
      `linger is off, so your last logout may stop stages, and nothing resumes them at boot; run \`sudo loginctl enable-linger ${username}\``,
    );
  if (timeout !== undefined && timeout !== 'infinity')
    notes.push(
      `a shutdown waits at most ${timeout} for your stages; for a longer grace, set TimeoutStopSec=infinity with \`sudo systemctl edit user@.service\``,
    );
  return notes;
}

async function diagnoseSystemd(): Promise<Diagnosis[]> {
  if (!hasUserManager()) return [];
  const notes = await systemdNotes();
  if (notes.length > 0) return notes.map((detail) => ({ name: 'systemd', state: 'note', detail }));
  return [{ name: 'systemd', state: 'ok', detail: 'stages outlive a logout, and a shutdown waits for them' }];
}

async function doctor(recipes: readonly RecipeDependencies[], flags: JsonFlag): Promise<void> {
  const native = diagnoseNative();
  const [isolation, systemd, ...byRecipe] = await Promise.all([
    native.state === 'ok' ? diagnoseIsolation() : [],
    diagnoseSystemd(),
    ...recipes.map((recipe) => recipe.diagnose(flags as never)),
  ]);
  const defaults = recipes.filter(({ onlyWith }) => onlyWith === undefined).length;
  const [first, last] = [byRecipe.slice(0, defaults).flat(), byRecipe.slice(defaults).flat()];
  const checks: Check[] = [native, ...first, ...diagnoseHome(), ...systemd, ...isolation, ...last];
  const isMissing = ({ state }: Diagnosis): boolean => state === 'missing';
  const ok = !checks.some(isMissing);
  const unready = recipes
    .filter((_, index) => byRecipe[index]?.some(isMissing))
    .map(({ purpose }) => purpose);
  const verdict =
    !ok && native.state === 'ok' ? ['', `tritium is ready for everything but ${unready.join(' and ')}.`] : [];
  printResult(flags, { ok, checks }, () => [
    ...table(checks.map(({ name, state, detail }) => [name, state, detail])),
    ...checks.flatMap(({ remedy }) => (remedy ? ['', ...remedy] : [])),
    ...verdict,
  ]);
  if (!ok) process.exitCode = EXIT_STATUS.unestablished;
}

export const examples = ['doctor'];

export async function define(command: Command): Promise<void> {
  const recipes = await loadDependencies();
  for (const option of recipes.flatMap(({ doctorOptions }) => doctorOptions)) command.addOption(option);
  command.action((flags: JsonFlag) => doctor(recipes, flags));
}
