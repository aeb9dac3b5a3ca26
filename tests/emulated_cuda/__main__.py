"""Makes a CPU build of torch act as if it had a GPU. `KVCOMPAT_EMULATOR=tests/emulated_cuda` runs this.

A tensor "on CUDA" is a CPU tensor whose storage carries a mark, so values are real and the oracles apply. It follows
CUDA's rules on mixing devices and on bad indices. It has no streams, no races and none of a real kernel's rounding.
"""

import emulated_kernel
import emulated_runtime
import emulated_tensors

emulated_runtime.install()
emulated_kernel.install()
emulated_tensors.install()
