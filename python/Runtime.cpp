// The module that loads and runs libraries. It has none of the compiler, which
// takes a process a tenth of a second and 90 MB to load.

#include "python/Addresses.h"
#include "python/Arrays.h"
#include "python/Devices.h"
#include "python/Errors.h"
#include "python/PooledLibrary.h"
#include "python/Strings.h"

#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace kerf;

namespace {

/// It keeps its library loaded.
struct PooledSession {
  PooledLibrary owner;
  std::unique_ptr<Session> session;
};

template <typename Self>
void defineRuns(nb::class_<Self> &type, auto runnableOf) {
  type.def("check_input_names",
           [=](const Self &self, const std::vector<std::string> &names) {
             check(runnableOf(self).checkInputNames(names));
           })
      .def("run",
           [=](const Self &self, const nb::tuple &inputs) {
             return runByPosition(runnableOf(self), inputs);
           })
      .def("run_on_stream",
           [=](const Self &self, const nb::list &inputs, nb::handle allocate,
               uintptr_t stream, bool waits) {
             runOnStream(runnableOf(self), inputs, allocate, stream, waits);
           })
      .def(
          "run_by_name",
          [=](const Self &self, nb::handle inputs, const nb::tuple &inputNames,
              const nb::tuple &outputNames) {
            return runByName(runnableOf(self), inputs, inputNames, outputNames);
          },
          nb::arg().none(), nb::arg(), nb::arg());
}

} // namespace

NB_MODULE(_runtime, module) {
  importNumPy();
  // What a daemon thread holds at exit is never released, and is no leak.
  nb::set_leak_warnings(false);
  nb::exception<Refusal> error(module, "Error");
  error.attr("__doc__") =
      "Kerf refused a model, an option or an input. The message says why.";
  error.attr("__module__") = "kerf";

  nb::class_<OpenMp>(module, "OpenMp")
      .def("__init__", [](OpenMp *self, uintptr_t parallel, uintptr_t number) {
        new (self) OpenMp{std::bit_cast<decltype(self->parallel)>(parallel),
                          std::bit_cast<decltype(self->threadNumber)>(number)};
      });

  nb::class_<Workspace>(module, "Workspace").def(nb::init());

  nb::class_<PooledLibrary> library(module, "Library");
  library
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
          "run_at",
          [](const PooledLibrary &self, const nb::list &inputs,
             nb::handle allocate, Workspace *workspace, const OpenMp *openMp) {
            UsingOpenMp threads(openMp, self.library->threads());
            runAtAddresses(*self.library, inputs, allocate, workspace);
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("seed",
           [](const PooledLibrary &self, uint64_t seed) {
             kerf_seed(self.library->model(), seed);
           })
      .def("session", [](const PooledLibrary &self) {
        return PooledSession{self, take(Session::open(*self.library))};
      });
  defineRuns(library, [](const PooledLibrary &self) -> Library & {
    return *self.library;
  });

  nb::class_<PooledSession> session(module, "Session");
  session
      .def("copy",
           [](PooledSession &self) {
             return PooledSession{self.owner, take(self.session->copy())};
           })
      .def("reset", [](PooledSession &self) { self.session->reset(); })
      .def("length", [](PooledSession &self) { return self.session->length(); })
      .def("truncate",
           [](PooledSession &self, int64_t length) {
             check(self.session->truncate(length));
           })
      .def("get", [](PooledSession &self,
                     size_t part) { return getPart(*self.session, part); })
      .def("set", [](PooledSession &self, size_t part, nb::handle array) {
        setPart(*self.session, part, array);
      });
  defineRuns(session, [](const PooledSession &self) -> Session & {
    return *self.session;
  });

  defineDevices(module);
  module.def("load", PooledLibrary::open);
  module.def("bfloat16_bits", bfloat16Bits);
}
