#!/usr/bin/env node
import { start } from './load.js';

start('tritiumd', 'daemon/main.js');
