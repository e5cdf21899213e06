import { readFileSync } from 'node:fs';
import type { Now } from '../events/values.js';

export type Clock = () => Now;

let bootId: string | undefined;

/** `hrtime` reads CLOCK_MONOTONIC, the clock that the guard keeps. */
export const systemClock: Clock = () => ({
  boot: (bootId ??= readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()),
  mono_ms: Number(process.hrtime.bigint() / 1_000_000n),
  wall: Date.now(),
});
