/** Reads a job from standard input, and prints how far a student or a block calibrator raised this fresh process's memory. */
import { readFileSync } from 'node:fs';
import { createNativeEngine } from '../../../dist/recipes/campaign/engine/native.js';
import { GRIDS } from './blocks.js';
import { calibrationWindows } from './calibrating.js';
import { lossesOf } from './driving.js';

function statusBytes(field) {
  return 1024 * Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync('/proc/self/status', 'utf8'))[1]);
}

const { source, settings, steps, ranges, calibration } = JSON.parse(readFileSync(0, 'utf8'));
const engine = createNativeEngine({ threads: 2 });

async function train() {
  const student = await engine.loadStudent(source, settings);
  await lossesOf(student, steps);
  await student.save(ranges);
  await student.restore(steps.length, ranges);
  await student.scoreWindow(steps[0].windows[0].tokens);
  await student.close();
}

async function calibrate({ matrix, target, ...options }) {
  const calibrator = await engine.loadCalibrator(source, options);
  await calibrator.observe(calibrationWindows(source.architecture.vocab, options.seqLen, 1));
  await calibrator.estimateDamage(matrix, [GRIDS.Q4_K]);
  await calibrator.quantise(matrix, GRIDS.Q4_K, target, true);
  await calibrator.close();
}

const predicted = await (calibration
  ? engine.calibratorBytes(source, calibration)
  : engine.studentBytes(source, settings));
const before = statusBytes('VmRSS');
await (calibration ? calibrate(calibration) : train());
console.log(
  JSON.stringify({ predicted, peak: statusBytes('VmHWM') - before, left: statusBytes('VmRSS') - before }),
);
