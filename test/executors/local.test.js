import { testExecutor } from './contract.js';

testExecutor('local');
