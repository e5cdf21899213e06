import { prettyJson } from '../rules/json-text.js';
import { makeTeacherCache, type TeacherCacheRequest } from '../teacher-cache.js';
import { onChosenEngine, type EngineFlags } from './engine-flags.js';
import { sayLeftOut } from './left-out.js';
import { windowProgress, withProgress } from './progress.js';

export async function teacherCache(options: TeacherCacheRequest & EngineFlags): Promise<void> {
  const making = onChosenEngine(options, (engine) =>
    makeTeacherCache(engine, { ...options, onLeftOut: sayLeftOut }, windowProgress('teacher cache')),
  );
  console.log(prettyJson(await withProgress(making)));
}
