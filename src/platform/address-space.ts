/**
 * Keeps tritium inside a limit on address space (`ulimit -v`), as on login nodes.
 * Node reserves 10 GB for each WebAssembly module, which then fails or leaves too little for the work.
 * Only a flag at Node's start prevents that, so under any limit tritium uses no WebAssembly.
 */
import { readFileSync } from 'node:fs';

function isAddressSpaceLimited(): boolean {
  try {
    return /^Max address space +\d/m.test(readFileSync('/proc/self/limits', 'utf8'));
  } catch {
    return false;
  }
}

export const canUseWasm = !isAddressSpaceLimited();

/** Under a limit, removes WebAssembly so that Node parses CommonJS without it. The library must not call this. */
export function removeCostlyWasm(): void {
  if (!canUseWasm) Reflect.deleteProperty(globalThis, 'WebAssembly');
}

/** Limits the address space for a worker thread's compiled code, 512 MB by default. Our threads run little code. */
export const SMALL_CODE_RANGE = { codeRangeSizeMb: 16 } as const;
