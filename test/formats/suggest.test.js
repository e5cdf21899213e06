import test from 'ava';
import { suggest } from '../../dist/formats/suggest.js';

test('the nearest name within two edits is suggested, in whatever case either is written', (t) => {
  t.is(suggest('trian', ['prepare', 'train']), 'did you mean train?');
  t.is(suggest('TRAIN', ['prepare', 'train']), 'did you mean train?');
  t.is(suggest('GSM8', ['MGSM', 'GSM8K']), 'did you mean GSM8K?');
  t.is(suggest('training', ['prepare', 'train']), 'choose from prepare, train');
  t.is(suggest('a', ['b']), 'choose from b');
});
