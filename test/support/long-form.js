/** Whether a slow suite was asked for its long form: `ava -- FOLDER --long`. docs/reliability.md lists what that adds. */
export const IS_LONG = process.argv.includes('--long');
