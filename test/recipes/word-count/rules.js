import { z } from 'zod';

const countsIn = (history) =>
  [...history.events()].filter(({ type }) => type === 'stage.record').map(({ data }) => data.data);

export const rules = {
  records: { count: z.strictObject({ words: z.int() }) },
  validate: (history) => (countsIn(history).some(({ words }) => words === 0) ? ['it counted no words'] : []),
  report: {
    path: () => 'count.json',
    render: (history) => [`${JSON.stringify(countsIn(history).at(-1) ?? {}, null, 2)}\n`],
  },
};
