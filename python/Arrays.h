// Runs a library on NumPy arrays. A small model takes a microsecond, so this
// uses NumPy's own C API: any exchange protocol would cost more than that.

#pragma once

#include "driver/Session.h"

#include <nanobind/nanobind.h>

namespace kerf {

void importNumPy();

/// A view as uint16 of the tensor in a DLPack capsule, if that is bfloat16 in
/// host memory; else None.
nanobind::object bfloat16Bits(nanobind::handle capsule);

/// For a `Library` or a `Session`. These return None if an argument needs
/// converting or refusing, which Python does.
template <typename Runnable>
nanobind::object runByPosition(Runnable &runnable,
                               const nanobind::tuple &inputs);
template <typename Runnable>
nanobind::object runByName(Runnable &runnable, nanobind::handle inputs,
                           const nanobind::tuple &inputNames,
                           const nanobind::tuple &outputNames);

nanobind::object getPart(Session &session, size_t part);
/// `array` has been converted.
void setPart(Session &session, size_t part, nanobind::handle array);

} // namespace kerf
