import { machine } from '../machine.js';

export const systemClock = () => machine.read();
