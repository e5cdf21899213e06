import { makeTeacherCache, type TeacherCacheRequest } from '../../campaign/teacher-cache.js';
import { prettyJson } from '../../projections/campaign/json-text.js';
import { onChosenEngine, type EngineFlags } from './engine-flags.js';
import { sayLeftOut } from './left-out.js';
import { windowProgress, withProgress } from './progress.js';

export async function teacherCache(options: TeacherCacheRequest & EngineFlags): Promise<void> {
  const making = onChosenEngine(options, (engine) =>
    makeTeacherCache(engine, { ...options, onLeftOut: sayLeftOut }, windowProgress('teacher cache')),
  );
  console.log(prettyJson(await withProgress(making)));
}
