#!/usr/bin/env node
import { load } from './load.js';

const entry = process.argv[2] === 'status' ? 'cli/status-main.js' : 'cli/main.js';
await (await load(entry)).main(process.argv);
