// Runs a library on NumPy arrays. A small model takes a microsecond, so this
// uses NumPy's own C API: any exchange protocol would cost more than that.

#pragma once

#include "driver/Library.h"

#include <nanobind/nanobind.h>

namespace kerf {

void importNumPy();

/// A view as uint16 of the tensor in a DLPack capsule, if that is bfloat16 in
/// host memory; else None.
nanobind::object bfloat16Bits(nanobind::handle capsule);

/// These return None if an argument needs converting or refusing, which Python
/// does.
nanobind::object runByPosition(Library &library, const nanobind::tuple &inputs);
nanobind::object runByName(Library &library, nanobind::handle inputs,
                           const nanobind::tuple &inputNames,
                           const nanobind::tuple &outputNames);
/// For memory that is not NumPy's. Each input is its address, its bytes and its
/// shape. `allocate` takes an output's position and shape, and gives an
/// address.
void runAtAddresses(Library &library, const nanobind::list &inputs,
                    nanobind::handle allocate);

} // namespace kerf
