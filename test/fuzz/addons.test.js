// The addons, called directly with arguments that our own code would never give. .ci/sanitize runs this too.
import assert from 'node:assert/strict';
import { closeSync, openSync } from 'node:fs';
import ava from 'ava';
import fc from 'fast-check';
import { os } from '../../dist/platform/os.js';
import { engineAddon } from '../../dist/recipes/campaign/engine/addon.js';
import { bytesAt, calibrationWindows } from '../engine/support/calibrating.js';
import { DEFAULT_ADAM, settingsOf, stateRanges } from '../engine/support/driving.js';
import { gainsOf, writeStart } from '../engine/support/ladder.js';
import { matricesOf, scratchFile, streamNormsOf, TOY, writeModel } from '../engine/support/models.js';
import { changed, changes, holds, place } from './fuzzing.js';

const test = ava.serial;
const addon = engineAddon();
const GEOMETRY = { ...TOY, hidden: 20, intermediate: 19, headDim: 6, qkvBias: true, qkNorm: true };
const ODD_ARGUMENTS = [
  ...[undefined, null, true, '', 'a\0b', NaN, Infinity, -1, 0, 0.5, 1, 2, 3, 5, 8, 9, 21, 65],
  ...[2 ** 31, 2 ** 32, 2 ** 53 - 1, 2 ** 64, [], [0], [0, 1, 2, 3, 4], {}],
  ...[new Float32Array(0), new Float32Array(31), new Float32Array(33), new Uint8Array(128)],
];

const target = () => ({ path: scratchFile(), offset: 0 });
const tokens = [1, 2, 3, 1];
const stepWith = (floats) => ['step', { step: 1, window: 0, lr: 0.01, tokens }, new Float32Array(floats)];

/** Each is a sound load, and then sound calls on what it gives. */
function lives() {
  const [model, start] = [writeModel(GEOMETRY), writeStart(GEOMETRY)];
  const { architecture } = model;
  const widening = { sourceIndices: [...Array(19).keys(), 3], shares: Array(20).fill(0.5) };
  const matrices = matricesOf(architecture);
  const [plain, gained] = [stateRanges(architecture), stateRanges(architecture, 1, gainsOf(architecture))];
  const ladder = { quantiser: { kind: 'ladder', gainRate: 1 }, clipNorm: 1, seqLen: 4 };
  return [
    [
      ['loadFixed', { ...model, widening }, 2],
      ['score', tokens],
      ['logitsAfter', tokens, new Float32Array(TOY.vocab)],
      ['predict', { tokens, length: 2 }, target()],
      ['sample', { tokens, length: 4, draws: [0, 0.2, 0.4, 0.9] }, 3, target()],
    ],
    [
      ['loadStudent', model, settingsOf({ seqLen: 4 })],
      stepWith(4 * TOY.vocab),
      ['save', plain],
      ['restore', 1, plain],
      ['exportRows', matrices.map(target)],
    ],
    [
      ['loadStudent', start, settingsOf({ ...ladder, teacher: { kind: 'sparse', entries: 2 } })],
      stepWith(4 * 2 * 2),
      ['save', gained],
      ['restore', 1, gained],
      ['exportRows', [...matrices, ...streamNormsOf(architecture)].map(target)],
    ],
    [
      [
        'loadStudent',
        start,
        settingsOf({ ...ladder, teacher: { kind: 'live', model }, recomputeActivations: true }),
      ],
      stepWith(0),
    ],
    [
      ['loadCalibrator', model, 4],
      ['observe', calibrationWindows(TOY.vocab, 4, 1)[0]],
      ...matrices.map(() => ['assessNext']),
      ['allocate', bytesAt(8, architecture)],
      ['writeStart', 1, target()],
    ],
  ];
}

/** Goes on after each refusal, as a model must stay safe to use, and gives the errors. */
async function live(engine, [[load, ...given], ...calls]) {
  const errors = [];
  const attempt = async (name, ...all) => {
    try {
      return await addon[name](...all);
    } catch (error) {
      errors.push(error);
    }
  };
  const model = await attempt(load, engine, ...given);
  for (const [name, ...rest] of model ? [...calls, ['close']] : []) await attempt(name, model, ...rest);
  return errors;
}

test('the engine: a call with an odd size, length or type is carried out or refused', async (t) => {
  const engines = addon.instructionSets().map((name) => addon.createEngine(name, 2));
  const all = lives();
  for (const life of all) t.deepEqual(await live(engines[0], life), []);
  // The tensors' places would draw most of the changes, so one of them stands for all.
  const spoil = ([name, ...given], picks) => {
    if (!name.startsWith('load')) return [name, ...changed(given, picks)];
    const [{ tensors, ...model }, ...rest] = given;
    const key = Object.keys(tensors)[picks[0][0] % Object.keys(tensors).length];
    const [odd, tensor, ...others] = changed([model, tensors[key], ...rest], picks);
    return [name, { ...odd, tensors: { ...tensors, [key]: tensor } }, ...others];
  };

  await holds(t, 400, [place, place, place, changes(ODD_ARGUMENTS)], async (engine, which, call, picks) => {
    const life = all[which % all.length];
    const at = call % 2 === 0 ? 0 : (call >> 1) % life.length;

    const errors = await live(engines[engine % engines.length], life.with(at, spoil(life[at], picks)));

    assert.ok(
      errors.length === 0 || errors[0].kind !== undefined || /out of order/.test(errors[0].message),
      errors[0],
    );
  });
});

test("the engine: AdamW's arrays must all be as long as the gradient", (t) => {
  const engine = addon.createEngine(addon.instructionSets()[0], 1);

  return holds(
    t,
    100,
    [fc.nat(40), fc.array(fc.integer({ min: 0, max: 1 }), { minLength: 4, maxLength: 4 })],
    (length, extras) => {
      const [masters, m, v, gradient] = extras.map((extra) => new Float32Array(length + extra));
      const update = () =>
        addon.adamw(engine, DEFAULT_ADAM, { step: 1, lr: 0.1 }, { masters, m, v, gradient });

      if (new Set(extras).size === 1) update();
      else assert.throws(update, /as long as the gradient/);
    },
  );
});

test('the system calls: a number that would wrap round, or a path that does not fit, is refused', (t) => {
  const fd = openSync(scratchFile(), 'r');
  t.teardown(() => closeSync(fd));

  t.true(os().tryLock(fd, true));
  t.false(os().signalIfMarked(process.pid, 'NO_SUCH=entry', 0));
  for (const odd of [2 ** 32 + fd, fd + 0.5, -1, NaN]) {
    const refusal = { message: /must be a whole number from 0/ };
    t.throws(() => os().tryLock(odd, true), refusal);
    t.throws(() => os().peerUid(odd), refusal);
    t.throws(() => os().reap(odd), refusal);
    t.throws(() => os().startDetached(['/bin/true'], [], '/', [odd]), refusal);
    t.throws(() => os().signalIfMarked(odd, 'NO_SUCH=entry', 0), refusal);
    t.throws(() => os().signalIfMarked(process.pid, 'NO_SUCH=entry', odd), refusal);
  }
  t.throws(() => os().startDetached([], [], '/', []), { message: /no program/ });
  t.throws(() => os().startDetached(['/bin/true', 'a\0b'], [], '/', []), { message: /NUL/ });
  const longest = scratchFile().padEnd(107, 'x');
  t.throws(() => os().sendDatagram(longest, 'text'), { message: /^sendto: No such file/ });
  for (const path of ['', `${longest}x`, `${scratchFile()}\0x`])
    t.throws(() => os().sendDatagram(path, 'text'), { message: /1 to 107 bytes/ });
});
