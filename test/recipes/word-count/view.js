export const view = {
  resultKinds: ['count'],
  headline: ({ chronicle }) =>
    chronicle.results.map(({ data }) => ({ name: 'Words counted', value: `${data.words} words` })),
  results: () => undefined,
};
