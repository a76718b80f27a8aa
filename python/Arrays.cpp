#include "python/Arrays.h"

#include "python/Errors.h"
#include "python/Unlocked.h"

#include <nanobind/ndarray.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

namespace nb = nanobind;

namespace kerf {
namespace {

using Arrays = SmallVector<nb::object, 8>;

/// NumPy has no bfloat16 of its own, nor any narrower type, so those pass as
/// their bits.
int numpyTypeOf(int32_t dtype) {
  switch (dtype) {
  case KERF_FLOAT16:
    return NPY_FLOAT16;
  case KERF_FLOAT32:
    return NPY_FLOAT32;
  case KERF_FLOAT64:
    return NPY_FLOAT64;
  case KERF_INT8:
    return NPY_INT8;
  case KERF_INT16:
    return NPY_INT16;
  case KERF_INT32:
    return NPY_INT32;
  case KERF_INT64:
    return NPY_INT64;
  case KERF_BFLOAT16:
  case KERF_UINT16:
    return NPY_UINT16;
  case KERF_UINT32:
    return NPY_UINT32;
  case KERF_UINT64:
    return NPY_UINT64;
  case KERF_BOOL:
    return NPY_BOOL;
  default:
    return NPY_UINT8;
  }
}

PyArrayObject *asArray(nb::handle object) {
  return reinterpret_cast<PyArrayObject *>(object.ptr());
}

/// Fails if `object` is not an array that the library could take as it is.
bool describe(nb::handle object, int32_t dtype, kerf_tensor &tensor) {
  PyArrayObject *array = asArray(object);
  bool isDense = PyArray_Check(object.ptr()) && PyArray_ISCARRAY_RO(array);
  if (!isDense || PyArray_NDIM(array) > KERF_MAX_RANK ||
      !PyArray_EquivTypenums(PyArray_TYPE(array), numpyTypeOf(dtype)))
    return false;
  tensor.data = PyArray_DATA(array);
  tensor.bytes = PyArray_NBYTES(array);
  tensor.dtype = dtype;
  tensor.rank = PyArray_NDIM(array);
  std::copy_n(PyArray_DIMS(array), tensor.rank, tensor.shape);
  return true;
}

nb::object allocate(const kerf_tensor &tensor) {
  nb::object array = nb::steal(
      PyArray_SimpleNew(tensor.rank, tensor.shape, numpyTypeOf(tensor.dtype)));
  if (!array.is_valid()) {
    PyErr_Clear();
    check(makeError("cannot allocate {} bytes for an output", tensor.bytes));
  }
  return array;
}

/// `arguments` keeps the inputs alive while other threads run.
template <typename Runnable>
std::optional<Arrays> run(Runnable &library, const Arrays &arguments) {
  if (arguments.size() != library.inputs().size())
    return std::nullopt;
  SmallVector<kerf_tensor, 8> inputs(arguments.size()),
      outputs(library.outputs().size());
  for (auto [argument, wanted, tensor] :
       llvm::zip(arguments, library.inputs(), inputs))
    if (!describe(argument, wanted.dtype, tensor))
      return std::nullopt;
  check(library.describeOutputs(inputs, outputs));

  Arrays results(outputs.size());
  for (auto [output, result] : llvm::zip(outputs, results)) {
    if (hasLateShape(output))
      continue;
    result = allocate(output);
    output.data = PyArray_DATA(asArray(result));
  }
  Unlocked unlocked;
  auto keep = [&](size_t position, const kerf_tensor &output) {
    void *data = unlocked.relocked([&] {
      results[position] = allocate(output);
      return PyArray_DATA(asArray(results[position]));
    });
    std::memcpy(data, output.data, output.bytes);
  };
  check(library.run(inputs, outputs, keep));
  return results;
}

} // namespace

void importNumPy() {
  if (_import_array() < 0)
    throw nb::python_error();
}

nb::object bfloat16Bits(nb::handle capsule) {
  constexpr nb::dlpack::dtype bfloat16{uint8_t(nb::dlpack::dtype_code::Bfloat),
                                       16, 1};
  nb::ndarray<nb::ro, nb::device::cpu> tensor;
  if (!nb::try_cast(capsule, tensor, /*convert=*/false) ||
      tensor.dtype() != bfloat16)
    return nb::none();
  SmallVector<size_t> shape(tensor.shape_ptr(),
                            tensor.shape_ptr() + tensor.ndim());
  // The exporter keeps the memory for as long as a copy of `tensor` lives.
  nb::capsule owner(new auto(tensor), [](void *kept) noexcept {
    delete static_cast<decltype(tensor) *>(kept);
  });
  return nb::ndarray<nb::numpy, const uint16_t>(tensor.data(), shape.size(),
                                                shape.data(), owner,
                                                tensor.stride_ptr())
      .cast();
}

template <typename Runnable>
nb::object runByPosition(Runnable &library, const nb::tuple &inputs) {
  Arrays arguments;
  for (nb::handle input : inputs)
    arguments.push_back(nb::borrow(input));
  std::optional<Arrays> results = run(library, arguments);
  if (!results)
    return nb::none();
  nb::object all = nb::steal(PyTuple_New(std::ssize(*results)));
  if (!all.is_valid())
    throw nb::python_error();
  for (auto [position, result] : llvm::enumerate(*results))
    PyTuple_SetItem(all.ptr(), position, result.release().ptr());
  return all;
}

template <typename Runnable>
nb::object runByName(Runnable &library, nb::handle inputs,
                     const nb::tuple &inputNames,
                     const nb::tuple &outputNames) {
  if (!PyDict_CheckExact(inputs.ptr()) || nb::len(inputs) != inputNames.size())
    return nb::none();
  Arrays arguments;
  for (nb::handle name : inputNames) {
    arguments.push_back(nb::borrow(PyDict_GetItem(inputs.ptr(), name.ptr())));
    if (!arguments.back().is_valid())
      return nb::none();
  }
  std::optional<Arrays> results = run(library, arguments);
  if (!results)
    return nb::none();
  nb::dict all;
  for (auto [position, result] : llvm::enumerate(*results))
    all[outputNames[position]] = result;
  return std::move(all);
}

template nb::object runByPosition(Library &, const nb::tuple &);
template nb::object runByPosition(Session &, const nb::tuple &);
template nb::object runByName(Library &, nb::handle, const nb::tuple &,
                              const nb::tuple &);
template nb::object runByName(Session &, nb::handle, const nb::tuple &,
                              const nb::tuple &);

nb::object getPart(Session &session, size_t part) {
  kerf_tensor tensor{};
  check(session.get(part, tensor));
  nb::object array = allocate(tensor);
  tensor.data = PyArray_DATA(asArray(array));
  check(session.get(part, tensor));
  return array;
}

void setPart(Session &session, size_t part, nb::handle array) {
  kerf_tensor tensor{};
  check(session.get(part, tensor));
  if (!describe(array, tensor.dtype, tensor))
    check(makeError("the state must be a dense array of its own type"));
  check(session.set(part, tensor));
}

} // namespace kerf
