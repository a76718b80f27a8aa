// The module that loads and runs libraries. It has none of the compiler, which
// takes a process a tenth of a second and 90 MB to load.

#include "python/Arrays.h"
#include "python/Errors.h"
#include "python/PooledLibrary.h"
#include "python/Strings.h"

#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace kerf;

NB_MODULE(_runtime, module) {
  importNumPy();
  // What a daemon thread holds at exit is never released, and is no leak.
  nb::set_leak_warnings(false);
  nb::exception<Refusal> error(module, "Error");
  error.attr("__doc__") =
      "Kerf refused a model, an option or an input. The message says why.";
  error.attr("__module__") = "kerf";

  nb::class_<PooledLibrary>(module, "Library")
      .def_prop_ro(
          "threads",
          [](const PooledLibrary &self) { return self.library->threads(); })
      .def_prop_ro("description",
                   [](const PooledLibrary &self) {
                     return formatText("{}", self.library->description());
                   })
      .def("contents",
           [](const PooledLibrary &self) {
             StringRef contents = self.library->contents();
             return nb::bytes(contents.data(), contents.size());
           })
      .def(
          "check_input_names",
          [](const PooledLibrary &self, const std::vector<std::string> &names) {
            check(self.library->checkInputNames(names));
          })
      .def("run",
           [](const PooledLibrary &self, const nb::tuple &inputs) {
             return runByPosition(*self.library, inputs);
           })
      .def("run_at",
           [](const PooledLibrary &self, const nb::list &inputs,
              nb::handle allocate) {
             runAtAddresses(*self.library, inputs, allocate);
           })
      .def(
          "run_by_name",
          [](const PooledLibrary &self, nb::handle inputs,
             const nb::tuple &inputNames, const nb::tuple &outputNames) {
            return runByName(*self.library, inputs, inputNames, outputNames);
          },
          nb::arg().none(), nb::arg(), nb::arg());

  module.def("load", PooledLibrary::open);
  module.def("bfloat16_bits", bfloat16Bits);
}
