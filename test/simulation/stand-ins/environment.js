/** Every stage runs one Python, whose one package the user may upgrade. There is no git repository. */
import { machine } from '../machine.js';

export const gitState = async () => null;
export const gitObjectsHolding = async () => [];
export const otherWorktrees = () => [];
export const describeMachine = () => ({ os: 'simulated', kernel: String(machine.boots), gpu_driver: null });

export function findPythons(subjects) {
  const { version, changedAt } = machine.torch;
  const programs = [{ program: 'python', python: 0 }];
  return {
    pythons: [{ prefix: '/venv', version: '3.12.0', packages: { torch: String(version) }, editable: [] }],
    commands: subjects.map(({ role, name }) => ({ role, name, programs, installs: false })),
    changedAt,
  };
}
