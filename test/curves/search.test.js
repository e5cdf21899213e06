import { mkdirSync } from 'node:fs';
import test from 'ava';
import { EventFileSearch } from '../../dist/daemon/curves/search.js';
import { Sandbox } from '../support/sandbox.js';

test('a large tree is searched over several polls, and a file that comes later is found too', (t) => {
  const box = new Sandbox(t);
  for (let folder = 0; folder < 900; folder++)
    mkdirSync(box.path(`out/samples/${folder}`), { recursive: true });
  for (const folder of ['out/samples/7', 'out/recovery', 'elsewhere'])
    box.write(`${folder}/a.tfevents.1`, '');
  const search = new EventFileSearch(box.work, ['out', 'missing'], new Set(['out/recovery']));
  const finishRound = () => {
    let polls = 1;
    while (!search.poll()) polls++;
    return polls;
  };

  t.true(finishRound() >= 3);
  t.deepEqual([...search.found], ['out/samples/7/a.tfevents.1']);

  box.write('out/samples/500/new/b.tfevents.2', '');
  finishRound();
  t.true(search.found.has('out/samples/500/new/b.tfevents.2'));
});
