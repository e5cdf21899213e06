import { randomBytes } from 'node:crypto';
import { closeSync, fsyncSync, openSync, writeSync } from 'node:fs';
import { measurement, seconds } from '../support/measurements.js';
import { interleavedMedians, timed } from '../support/timing.js';

const FILES = 4;
const MEBIBYTE = 2 ** 20;

function writeNoise(path, mebibytes) {
  const [noise, fd] = [randomBytes(MEBIBYTE), openSync(path, 'w')];
  for (let written = 0; written < mebibytes; written++) writeSync(fd, noise);
  fsyncSync(fd);
  closeSync(fd);
}

/** The stage only links files that are on disk and in the page cache, so nearly all the time is sealing. */
async function seal(box, names, round) {
  const plan = box.write(`${round}/plan.json`, {
    stages: {
      link: { run: `mkdir out && ln ${names.map((name) => `../${name}`).join(' ')} out`, outputs: ['out/'] },
    },
  });
  const { id } = await box.json('run', plan);
  const at = (type) => box.events(type).find(({ run }) => run === id).at;
  return { seconds: (at('stage.sealed') - at('launch.started')) / 1000 };
}

async function measure(bench) {
  const box = bench.sandbox();
  const mebibytes = bench.small ? 256 : 4096;
  const names = Array.from({ length: FILES }, (_, index) => `shard-${index}`);
  for (const name of names) writeNoise(box.path(name), mebibytes / FILES);
  await box.daemon();
  const { ours, peer } = await interleavedMedians(5, {
    ours: (round) => seal(box, names, round),
    peer: () => timed(box, ['b3sum', ...names]),
  });
  const { stdout: version } = await timed(box, ['b3sum', '--version']);
  return [
    measurement({
      work: `Sealing ${mebibytes / 1024} GiB in ${FILES} files`,
      ours: seconds(ours),
      beside: { name: version.trim(), ...seconds(peer) },
      target: { within: 1.2 },
    }),
  ];
}

export const rows = [
  { name: 'sealing', about: 'hashing and recording large outputs, beside b3sum', measure },
];
