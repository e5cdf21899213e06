#!/usr/bin/env node
import { start } from './load.js';

const [command, ...rest] = process.argv.slice(2);
const isPlainStatus = command === 'status' && !rest.includes('--help') && !rest.includes('-h');
start('tritium', isPlainStatus ? 'cli/status/main.js' : 'cli/main.js', isPlainStatus || command === 'runs');
