import test from 'ava';
import fc from 'fast-check';
import { axisOf } from '../../dist/views/ui/scatter.js';

test('learning rates get a logarithmic axis, sizes a linear one, and names an even one', (t) => {
  const [rates, sizes, names] = [
    [1e-5, 3e-4, 1e-3],
    [8, 16, 40],
    ['b10', 'b9', 3],
  ].map(axisOf);

  t.like(rates, { isLogarithmic: true, ticks: [1e-5, 1e-4, 1e-3] });
  t.is(rates.position(1e-4), 0.5);
  t.like(sizes, { isLogarithmic: false, ticks: [10, 15, 20, 25, 30, 35, 40] });
  t.is(sizes.position(24), 0.5);
  t.deepEqual(names.ticks, [3, 'b9', 'b10']);
  t.is(names.position('b9'), 0.5);
});

test('any numbers and their ticks lie on the axis', (t) => {
  const numbers = fc.array(fc.double({ noNaN: true, noDefaultInfinity: true }), { minLength: 1 });
  const fits = fc.property(numbers, (values) => {
    const { ticks, position } = axisOf(values);
    return ticks.length > 0 && [...values, ...ticks].map(position).every((share) => share >= 0 && share <= 1);
  });

  t.notThrows(() =>
    fc.assert(fits, { endOnFailure: true, examples: [[[-1e-323, 0]], [[1 + 1e-14, 1 + 2e-14]]] }),
  );
});
