// The model and text of examples/tiny-campaign.
import { join } from 'node:path';

const EXAMPLE = join(import.meta.dirname, '../../../examples/tiny-campaign');
export const [TEACHER, TEXT] = [join(EXAMPLE, 'teacher'), join(EXAMPLE, 'moby-dick.txt')];
