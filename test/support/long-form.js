/** Whether a slow suite was asked for its long form: `ava -- FOLDER --long`. docs/reliability.md lists what that adds. */
export const IS_LONG = process.argv.includes('--long');

/** Returns a way to declare tests that belong to the long form alone. docs/reliability.md lists them. */
export const inLongForm = (declare) => (IS_LONG ? declare : () => {});
