import test from 'ava';
import { IS_LONG } from '../../support/long-form.js';
import { script } from '../../support/scripts.js';

const HISTORIES = IS_LONG ? 10_000 : 1000;
/** Only one history in five has Slurm, and some of its faults are rare. */
const WITH_SLURM = 300;

test.serial('seeded histories meet every fault and type of event, and keep every invariant', async (t) => {
  const play = async (histories, ...flags) => {
    const { stdout, stderr } = await script('simulate', '--count', String(histories), ...flags);
    t.like(JSON.parse(stdout || '{}'), { histories }, stderr);
    t.deepEqual(JSON.parse(stdout).failures, []);
    return JSON.parse(stdout).never;
  };

  const missed = await play(HISTORIES);
  const missedWithSlurm = await play(WITH_SLURM, '--from', String(HISTORIES + 4), '--step', '5');

  t.deepEqual(
    missed.filter((name) => missedWithSlurm.includes(name)),
    [],
  );
});

test.serial('histories keep every invariant while snapshots move their runs into the archive', async (t) => {
  const histories = HISTORIES / 20;
  const { stdout, stderr } = await script('simulate', '--snapshots', '--count', String(histories));

  t.like(JSON.parse(stdout || '{}'), { histories }, stderr);
  t.deepEqual(JSON.parse(stdout).failures, []);
});

test.serial('a seed gives the same history alone as among others', async (t) => {
  const alone = (seed) => script('simulate', '--seed', seed);
  const counted = async (...flags) => JSON.parse((await script('simulate', ...flags)).stdout).events;

  const [first, again, other] = [await alone('7'), await alone('7'), await alone('8')];
  const [whole, early, late] = [
    await counted('--count', '40'),
    await counted('--count', '20'),
    await counted('--from', '20', '--count', '20'),
  ];

  t.is(again.stdout, first.stdout);
  t.not(other.stdout, first.stdout);
  t.deepEqual(whole, Object.fromEntries(Object.keys(whole).map((type) => [type, early[type] + late[type]])));
});
