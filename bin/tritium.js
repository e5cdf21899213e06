#!/usr/bin/env node
import { start } from './load.js';

const [verb, ...rest] = process.argv.slice(2);
const isPlainStatus = verb === 'status' && !rest.includes('--help') && !rest.includes('-h');
start('tritium', isPlainStatus ? 'cli/status-main.js' : 'cli/main.js');
