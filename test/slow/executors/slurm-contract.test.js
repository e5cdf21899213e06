import test from 'ava';
import { testExecutor } from '../../executors/contract.js';
import { Cluster } from './slurm-cluster.js';

const cluster = new Cluster();
test.before(() => cluster.start());
test.after.always(() => cluster.stop());

testExecutor('slurm', cluster.env);
