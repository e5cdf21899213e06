/** Reads a job from standard input, and prints how far a student raised this fresh process's memory. */
import { readFileSync } from 'node:fs';
import { createNativeEngine } from '../../../dist/recipes/campaign/engine/native.js';
import { lossesOf } from './driving.js';

function statusBytes(field) {
  return 1024 * Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync('/proc/self/status', 'utf8'))[1]);
}

const { source, settings, steps, ranges } = JSON.parse(readFileSync(0, 'utf8'));
const engine = createNativeEngine({ threads: 2 });
const predicted = await engine.studentBytes(source, settings);
const before = statusBytes('VmRSS');

const student = await engine.loadStudent(source, settings);
await lossesOf(student, steps);
await student.save(ranges);
await student.restore(steps.length, ranges);
await student.scoreWindow(steps[0].windows[0].tokens);
await student.close();
console.log(
  JSON.stringify({ predicted, peak: statusBytes('VmHWM') - before, left: statusBytes('VmRSS') - before }),
);
