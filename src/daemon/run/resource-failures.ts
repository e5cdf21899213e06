/** Explains a launch that stalled or ran out of memory. */
import type { Failure } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { ExitNotes } from '../../executors/guard.js';
import { formatMemory, peakText } from '../../projections/usage.js';
import { tailOf } from '../../platform/files/text.js';
import { launchFiles } from '../../platform/run-folder.js';
import { failureWithLog } from '../../projections/run/log-pointer.js';
import { plannedStage } from '../../projections/run/rules.js';
import type { Launch, RunState } from '../../projections/run/state.js';
import type { Ending } from '../../scheduler/jobs.js';
import { describeExit, wasKilled } from '../../scheduler/verdict.js';

const SEARCHED_LINES = 8;
/** As PyTorch and JAX report it. */
const GPU_OUT_OF_MEMORY = /(CUDA|HIP) (error: )?out of memory|RESOURCE_EXHAUSTED: Out of memory/;
const USE_LESS = 'use a smaller batch or fewer workers';

type Explanation = readonly [problem: string, remedy: string];

/** Explains a kill by the kernel. `subject` is the stage or service. */
export function kernelKill(subject: string, ending: Ending, notes: ExitNotes): Explanation {
  const how = wasKilled(ending)
    ? 'and the kernel killed it'
    : `and ${describeExit(ending)} after the kernel killed one of its processes`;
  return [
    `${subject} ran out of memory${peakText(notes.usage?.peak_memory_bytes)}, ${how}`,
    `${USE_LESS}, or give it more memory`,
  ];
}

function explain(
  run: RunState,
  plan: FrozenPlan,
  launch: Launch,
  ending: Ending,
  notes: ExitNotes,
): Explanation | undefined {
  const subject = `stage ${launch.name}`;
  const { stall_ms = 0, memory_bytes = 0 } = plannedStage(plan, launch.name);
  const peak = peakText(notes.usage?.peak_memory_bytes);
  if (ending.cause === 'memory') {
    const limit = `its \`memory\` is ${formatMemory(memory_bytes)}`;
    return [
      `${subject} ran out of memory${peak}, and was stopped since ${limit}`,
      `${USE_LESS}, or raise \`memory\``,
    ];
  }
  if (ending.cause === 'stall') {
    const stalled = `${subject} stalled, and was stopped after ${stall_ms / 1000}s with no progress, metric or output`;
    return notes.out_of_memory
      ? [
          `${stalled}; it had run out of memory${peak}, and the kernel had killed one of its processes`,
          USE_LESS,
        ]
      : [stalled, 'raise `stall` if it was only slow'];
  }
  // A job's executor reports this itself if it knows, with its own remedy.
  if (ending.cause !== 'exit' || launch.job?.report.meaning === 'out of memory') return undefined;
  if (notes.out_of_memory) return kernelKill(subject, ending, notes);
  if (ending.code === 0 || ending.signal !== null || ending.phase === 'sync' || launch.stopping)
    return undefined;
  const lastLines = tailOf(launchFiles(run, launch.launch).log, SEARCHED_LINES).join('\n');
  if (!GPU_OUT_OF_MEMORY.test(lastLines)) return undefined;
  return [
    `${subject} ran out of GPU memory, and ${describeExit(ending)}`,
    'use a smaller batch or shorter sequences, or a GPU with more memory',
  ];
}

/** Returns the failure of a stage's launch, if it stalled or ran out of memory. */
export function resourceFailure(
  run: RunState,
  plan: FrozenPlan,
  launch: Launch,
  ending: Ending,
  notes: ExitNotes,
): Failure | undefined {
  const explanation = explain(run, plan, launch, ending, notes);
  return explanation && failureWithLog(run.id, launch, ...explanation);
}
