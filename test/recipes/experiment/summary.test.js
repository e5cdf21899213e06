import test from 'ava';
import { summaryMarkdown } from '../../../dist/recipes/experiment/summary/markdown.js';
import { comparePaired } from '../../../dist/recipes/experiment/summary/statistics.js';

function summaryOf({ dev_acceptance, baseline, candidate, agent, math }) {
  return summaryMarkdown({
    selected: { path: 'merged/step4', sha256: 'm' },
    selected_step: 4,
    dev_acceptance,
    dev: { math_margin: 0.02, baseline, candidates: [{ step: 4, ...candidate, qualifies: dev_acceptance }] },
    test: { confidence: 0.95, agent, agent_solved: agent, math },
    holdout: { prior_looks: 0, files: [] },
    experiment: { attempts: [], checkpoint_ancestry: {}, qualified_runtime_binding: { device: {} } },
  });
}

test('an experiment that showed nothing says so', (t) => {
  const tie = { agent: 0.5, math: 0 };
  const [agent, math] = [comparePaired([0, 1, 0], [1, 0, 1]), comparePaired([0, 0], [0, 0])];

  const text = summaryOf({ dev_acceptance: true, baseline: tie, candidate: tie, agent, math });

  t.regex(
    text,
    /no better than the baseline on DEV.*not show a change in its agent reward.*guarded nothing/s,
  );
});

test('a gain that cost math is stated with both, and as not accepted', (t) => {
  const [low, high] = [
    [0, 0, 0, 0.25],
    [1, 1, 1, 1],
  ];

  const text = summaryOf({
    dev_acceptance: false,
    baseline: { agent: 0.1, math: 0.9 },
    candidate: { agent: 0.9, math: 0.1 },
    agent: comparePaired(low, high),
    math: comparePaired(high, low),
  });

  t.regex(text, /No candidate kept its math score.*agent reward rose by 0.938.*math accuracy fell by 0.938/s);
  t.notRegex(text, /no better|guarded nothing/);
});
