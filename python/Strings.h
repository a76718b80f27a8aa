// Strings cross the border as UTF-8, with Python's escapes for other bytes,
// which a path may have. This stands in for nanobind/stl/string.h.

#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace nanobind::detail {

template <> struct type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint32_t, cleanup_list *) noexcept {
    object encoded = steal(
        PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
    if (encoded)
      value.assign(PyBytes_AsString(encoded.ptr()),
                   PyBytes_Size(encoded.ptr()));
    else
      PyErr_Clear();
    return encoded.is_valid();
  }

  static handle from_cpp(const std::string &text, rv_policy,
                         cleanup_list *) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text),
                                "surrogateescape");
  }
};

} // namespace nanobind::detail
