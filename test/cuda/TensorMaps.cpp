// The stand-in driver's tensor maps, with the conditions of cuda.h. A map's
// first word is the address of its description, which is kept for good.

#include "test/cuda/Device.h"
#include "test/cuda/Engines.h"

#include <set>

using namespace kerf::sim;

namespace {

/// What both kinds of map have.
TensorMap describe(CUtensorMapDataType type, cuuint32_t rank, void *address,
                   const cuuint64_t *extents, const cuuint64_t *strides,
                   const cuuint32_t *steps) {
  TensorMap map{reinterpret_cast<uintptr_t>(address), {}};
  requireValid(type == CU_TENSOR_MAP_DATA_TYPE_UINT16 && rank >= 2 && rank <= 5,
               "only 2 to 5 axes of 16-bit elements are simulated");
  requireValid(map.address % 16 == 0, "the address is misaligned");
  for (cuuint32_t i = 0; i < rank; ++i) {
    requireValid(extents[i] >= 1 && extents[i] <= 1ULL << 32,
                 "an extent is 0 or too large");
    requireValid(i == 0 ||
                     (strides[i - 1] % 16 == 0 && strides[i - 1] < 1ULL << 40),
                 "a stride is misaligned or too large");
    requireValid(steps[i] >= 1 && steps[i] <= 8, "a step is 0 or too large");
    map.axes.push_back({.extent = i64(extents[i]),
                        .stride = i == 0 ? 2 : i64(strides[i - 1]),
                        .step = int(steps[i])});
  }
  return map;
}

void encode(CUtensorMap *encoded, TensorMap map,
            CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
            CUtensorMapFloatOOBfill fill) {
  static auto *all = new std::set<TensorMap>();
  requireValid(reinterpret_cast<uintptr_t>(encoded) % 64 == 0,
               "the map is misaligned");
  map.swizzleBytes = 16 << swizzle;
  requireValid(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
                   swizzle >= CU_TENSOR_MAP_SWIZZLE_32B &&
                   swizzle <= CU_TENSOR_MAP_SWIZZLE_128B &&
                   fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE &&
                   2 * map.axes[0].box == map.swizzleBytes,
               "only rows that are as wide as their swizzle are simulated");
  encoded->opaque[0] = reinterpret_cast<uintptr_t>(&*all->insert(map).first);
}

} // namespace

CUresult cuTensorMapEncodeTiled(
    CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank,
    void *address, const cuuint64_t *extents, const cuuint64_t *strides,
    const cuuint32_t *box, const cuuint32_t *steps,
    CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  return Device::get().call(__func__, Device::Needs::Context, [&] {
    TensorMap map = describe(type, rank, address, extents, strides, steps);
    for (cuuint32_t i = 0; i < rank; ++i) {
      requireValid(box[i] >= 1 && box[i] <= (i < 2 ? 256 : 1) && steps[i] == 1,
                   "only dense, flat boxes are simulated, up to 256 a side");
      map.axes[i].box = int(box[i]);
    }
    encode(encoded, map, interleave, swizzle, fill);
  });
}

CUresult cuTensorMapEncodeIm2col(
    CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank,
    void *address, const cuuint64_t *extents, const cuuint64_t *strides,
    const int *lower, const int *upper, cuuint32_t channels, cuuint32_t pixels,
    const cuuint32_t *steps, CUtensorMapInterleave interleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
    CUtensorMapFloatOOBfill fill) {
  return Device::get().call(__func__, Device::Needs::Context, [&] {
    TensorMap map = describe(type, rank, address, extents, strides, steps);
    requireValid(rank == 4, "only images of two axes are simulated");
    requireValid(pixels >= 1 && pixels <= 1024, "the pixels are too many");
    map.pixels = int(pixels);
    map.axes[0].box = int(channels);
    for (int i = 0; i < 2; ++i) {
      TensorMap::Axis &axis = map.axes[i + 1];
      axis.lower = lower[i];
      axis.upper = upper[i];
      requireValid(axis.lower == int8_t(axis.lower) &&
                       axis.upper == int8_t(axis.upper),
                   "a corner is out of range");
      requireValid(axis.lower < axis.extent + axis.upper,
                   "the bounding box is empty");
    }
    encode(encoded, map, interleave, swizzle, fill);
  });
}
