/** The operating system and the GPU driver, from files alone: nvidia-smi takes seconds on an idle GPU. */
import { release } from 'node:os';
import type { EnvironmentRecord } from '../events/environment.js';
import { headOf, realPath } from './files.js';

/** Some containers hide the driver's files under /proc, but every one has its library, which is named by version. */
const NVIDIA_LIBRARIES = ['lib/x86_64-linux-gnu', 'lib/aarch64-linux-gnu', 'lib64', 'local/nvidia/lib64'].map(
  (folder) => `/usr/${folder}/libnvidia-ml.so.1`,
);

function gpuDriver(): string | null {
  const nvidia = [headOf('/proc/driver/nvidia/version') ?? '', ...NVIDIA_LIBRARIES.map(realPath)]
    .map((text) => /(?:^NVRM.*?\s|\.so\.)(\d{3,}(?:\.\d+)+)/.exec(text)?.[1])
    .find((version) => version !== undefined);
  if (nvidia) return `NVIDIA ${nvidia}`;
  const amd = headOf('/sys/module/amdgpu/version')?.trim();
  return amd ? `amdgpu ${amd}` : null;
}

export function describeMachine(): Pick<EnvironmentRecord, 'os' | 'kernel' | 'gpu_driver'> {
  const text = headOf('/etc/os-release') ?? headOf('/usr/lib/os-release') ?? '';
  const os = /^PRETTY_NAME=["']?([^"'\n]+)/m.exec(text)?.[1] ?? 'Linux';
  return { os, kernel: release(), gpu_driver: gpuDriver() };
}
