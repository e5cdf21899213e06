export const view = {
  resultKinds: ['count'],
  headline: ({ history }) =>
    history.results.map(({ data }) => ({ name: 'Words counted', value: `${data.words} words` })),
  results: () => undefined,
};
