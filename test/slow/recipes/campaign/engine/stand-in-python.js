// Answers as a Python with PyTorch would on a machine with GPUs, as far as saying which GPU it was given.
import { connect } from 'node:net';
import { createInterface } from 'node:readline';

if (process.argv[2] === '-c') {
  console.log(JSON.stringify([12, []]));
} else {
  const [token, port, host] = process.env.TRITIUM_ENGINE_LINK.split(':');
  const link = connect(Number(port), host);
  const say = (message) => link.write(`${JSON.stringify(message)}\n`);
  const gpu = {
    cuda_ordinal: 0,
    device_name: 'Stand-in',
    pci_bus_id: '0000:01:00.0',
    cuda_driver_version: 13000,
    nvidia_driver_version: '580.1',
    nvml_cuda_driver_version: 13000,
    total_memory_bytes: 1000,
  };
  const identity = { numerics: 1, code: 'c', torch: '2', instructionSet: 'sm_90', host: 'here', gpu };
  say({ token, rank: 0 });
  for await (const line of createInterface({ input: link })) {
    const { call } = JSON.parse(line);
    if (call === 'start') say({ type: 'result', value: identity });
    else if (call === 'student_memory')
      say({ type: 'result', value: { host: 1, gpu: { needed: 900, free: 800 } } });
    else say({ type: 'failure', kind: 'input', message: `the stand-in cannot ${call}` });
  }
}
