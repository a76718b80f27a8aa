// The module that loads and runs libraries. It has none of the compiler, which
// takes a process a tenth of a second and 90 MB to load.

#include "python/Arrays.h"
#include "python/Errors.h"
#include "python/Strings.h"

#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace kerf;

NB_MODULE(_runtime, module) {
  importNumPy();
  nb::exception<Refusal> error(module, "Error");
  error.attr("__doc__") =
      "Kerf refused a model, an option or an input. The message says why.";
  error.attr("__module__") = "kerf";

  nb::class_<Library>(module, "Library")
      .def_prop_ro("threads", &Library::threads)
      .def_prop_ro("description",
                   [](const Library &library) {
                     return formatText("{}", library.description());
                   })
      .def("check_input_names",
           [](const Library &library, const std::vector<std::string> &names) {
             check(library.checkInputNames(names));
           })
      .def("run", runByPosition)
      .def("run_by_name", runByName, nb::arg().none(), nb::arg(), nb::arg());

  module.def(
      "load",
      [](const std::string &path, int64_t threads) {
        return take(Library::open(path, threads));
      },
      nb::call_guard<nb::gil_scoped_release>());
}
