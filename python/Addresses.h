// Runs a library on memory that is not NumPy's, such as PyTorch's.

#pragma once

#include "driver/Library.h"
#include "runtime/Model.h"

#include <nanobind/nanobind.h>

namespace kerf {

/// Working memory for libraries that run one after the other.
struct Workspace {
  Workspace() = default;
  Workspace(const Workspace &) = delete;
  ~Workspace() { free(slot.memory); }

  Slot slot{};
};

/// Each input is its address, its bytes and its shape.
SmallVector<kerf_tensor, 8> tensorsAt(const nanobind::list &inputs,
                                      ArrayRef<kerf_tensor_info> wanted);

/// `inputs` are as for `tensorsAt`. `allocate` takes an output's position, its
/// shape, and the positions of some inputs that the run has finished with. It
/// gives an address.
///
/// With a `workspace`, this build of Kerf must have compiled the library, and a
/// large output is allocated only when it is about to be written.
void runAtAddresses(Library &library, const nanobind::list &inputs,
                    nanobind::handle allocate, Workspace *workspace);

} // namespace kerf
