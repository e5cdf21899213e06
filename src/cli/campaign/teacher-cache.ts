import { createNativeEngine } from '../../campaign/engine/native.js';
import { makeTeacherCache, type TeacherCacheRequest } from '../../campaign/teacher-cache.js';
import { prettyJson } from '../../projections/campaign/json-text.js';
import { sayLeftOut } from './left-out.js';
import { windowProgress, withProgress } from './progress.js';

export async function teacherCache(options: TeacherCacheRequest): Promise<void> {
  const making = makeTeacherCache(
    createNativeEngine(),
    { ...options, onLeftOut: sayLeftOut },
    windowProgress('teacher cache'),
  );
  console.log(prettyJson(await withProgress(making)));
}
