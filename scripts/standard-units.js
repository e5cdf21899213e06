/** The units in deploy/: a global install on systemd's PATH, the default home, and runs under /srv/tritium. */
import { writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { packagePath } from '../dist/platform/installation.js';
import { systemUnits, userUnits } from '../dist/views/units.js';

const common = { command: ['/usr/bin/env', 'tritiumd'], folders: ['/srv/tritium'] };

export const STANDARD_UNITS = {
  ...userUnits({ ...common, home: '%h/.local/state/tritium' }),
  ...systemUnits({ ...common, home: '/home/%i/.local/state/tritium', userHome: '/home/%i' }),
};

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  for (const [name, text] of Object.entries(STANDARD_UNITS))
    writeFileSync(packagePath(`deploy/${name}`), text);
}
