// Runs a library on tensors in a GPU's memory. Python opens all libraries on
// the first GPU, so that is the only one here.

#pragma once

#include <nanobind/nanobind.h>

namespace kerf {

/// Adds `DeviceMemory`, and the functions for DLPack.
void defineDevices(nanobind::module_ &module);

/// For a `Library` or a `Session`. `inputs` are as for `tensorsAt`, and
/// `allocate` takes an output's position and shape. Unless it `waits`, the run
/// may still be on `stream` when this returns.
template <typename Runnable>
void runOnStream(Runnable &runnable, const nanobind::list &inputs,
                 nanobind::handle allocate, uintptr_t stream, bool waits);

} // namespace kerf
