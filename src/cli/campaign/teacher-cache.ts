import { createNativeEngine } from '../../campaign/engine/native.js';
import { makeTeacherCache, type TeacherCacheRequest } from '../../campaign/teacher-cache.js';
import { prettyJson } from '../../projections/campaign/json-text.js';
import { windowProgress } from './progress.js';

export type TeacherCacheOptions = TeacherCacheRequest;

export async function teacherCache(options: TeacherCacheOptions): Promise<void> {
  console.log(prettyJson(await makeTeacherCache(createNativeEngine(), options, windowProgress('teacher cache'))));
}
