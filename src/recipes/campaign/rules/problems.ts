export type Problems = Generator<string, void>;
type Figures = Readonly<Record<string, number | string | undefined>>;

/** Floats must agree to the bit. */
export function* differences(section: string, found: Figures, expected: Figures): Problems {
  for (const [key, value] of Object.entries(expected)) {
    if (Object.is(found[key], value)) continue;
    yield `${section}.${key} is ${found[key] ?? 'missing'}, but should be ${value ?? 'absent'}`;
  }
}
