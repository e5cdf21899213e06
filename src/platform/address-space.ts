/**
 * Keeps tritium inside a limit on address space (`ulimit -v`), as on login nodes.
 * Node reserves 10 GB for each WebAssembly module, which then fails or leaves too little for the work.
 * Only a flag at Node's start prevents that, so under any limit tritium uses no WebAssembly.
 */
import { readFileSync } from 'node:fs';

/** A Node that is started with these reserves little: a module's memory is then at most 64 MB. */
export const SMALL_WASM_FLAGS = ['--disable-wasm-trap-handler', '--wasm-max-mem-pages=1024'] as const;

function isAddressSpaceLimited(): boolean {
  try {
    return /^Max address space +\d/m.test(readFileSync('/proc/self/limits', 'utf8'));
  } catch {
    return false;
  }
}

export const canUseWasm = !isAddressSpaceLimited() || process.execArgv.includes(SMALL_WASM_FLAGS[0]);

/** For a program, not for the library. Node's own loader of CommonJS then uses its JavaScript parser. */
export function removeCostlyWasm(): void {
  if (!canUseWasm) Reflect.deleteProperty(globalThis, 'WebAssembly');
}

/** For a worker thread's compiled code, which by default reserves 512 MB. Ours run little. */
export const SMALL_CODE_RANGE = { codeRangeSizeMb: 16 } as const;
