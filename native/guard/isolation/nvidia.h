#pragma once

namespace guard {

// On first use after a boot, CUDA has the setuid nvidia-modprobe load a module and create the devices. No
// setuid program works in isolation, so this does it beforehand. CUDA reports any failure itself.
void PrepareNvidiaDevices();

}  // namespace guard
