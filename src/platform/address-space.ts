/**
 * Keeps tritium inside a limit on address space (`ulimit -v`), as on login nodes.
 * Node reserves 10 GB for each WebAssembly module, which then fails or leaves too little for the work.
 * Only a flag at Node's start prevents that, so under any limit tritium uses no WebAssembly.
 */
import { readFileSync } from 'node:fs';

/** Flags with which Node reserves at most 64 MB for a WebAssembly module. */
export const SMALL_WASM_FLAGS = ['--disable-wasm-trap-handler', '--wasm-max-mem-pages=1024'] as const;

function isAddressSpaceLimited(): boolean {
  try {
    return /^Max address space +\d/m.test(readFileSync('/proc/self/limits', 'utf8'));
  } catch {
    return false;
  }
}

export const canUseWasm = !isAddressSpaceLimited() || process.execArgv.includes(SMALL_WASM_FLAGS[0]);

/** Under a limit, removes WebAssembly so that Node parses CommonJS without it. The library must not call this. */
export function removeCostlyWasm(): void {
  if (!canUseWasm) Reflect.deleteProperty(globalThis, 'WebAssembly');
}

/** Limits the address space for a worker thread's compiled code, 512 MB by default. Our threads run little code. */
export const SMALL_CODE_RANGE = { codeRangeSizeMb: 16 } as const;
