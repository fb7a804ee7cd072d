// The extension tirbridge._native. MLIR objects cross as their C API capsules.

#include "Bindings/Api.h"
#include "TransformOps/Scheduler.h"
#include "Transforms/Gpu/Limits.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "mlir-c/Bindings/Python/Interop.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <pthread.h>
#include <unistd.h>
#include <unordered_map>

namespace nb = nanobind;
using namespace tirbridge;

template <typename Handle>
static Handle unwrap(nb::handle object, Handle (*fromCapsule)(PyObject *)) {
  nb::object capsule = object.attr(MLIR_PYTHON_CAPI_PTR_ATTR);
  Handle handle = fromCapsule(capsule.ptr());
  if (!handle.ptr)
    throw nb::python_error();
  return handle;
}

static MlirOperation toOperation(nb::handle object) {
  return unwrap(object, mlirPythonCapsuleToOperation);
}

static nb::object toCapsule(MlirOperation op) {
  return op.ptr ? nb::steal(mlirPythonOperationToCapsule(op)) : nb::none();
}

static std::vector<MlirOperation> toOperations(const nb::list &objects) {
  std::vector<MlirOperation> ops;
  for (nb::handle object : objects)
    ops.push_back(toOperation(object));
  return ops;
}

static nb::list toCapsules(const std::vector<MlirOperation> &ops) {
  nb::list capsules;
  for (MlirOperation op : ops)
    capsules.append(toCapsule(op));
  return capsules;
}

template <typename T>
static T orRaise(Result<T> result) {
  if (!result.error.empty())
    throw std::runtime_error(result.error);
  return std::move(result.value);
}

namespace {

/// Numbers what `collect` finds, without making a Python object of each op.
class Positions {
public:
  Positions(nb::handle root, const std::vector<std::string> &names) {
    for (MlirOperation op : collect(toOperation(root), names))
      numbers.emplace(op.ptr, numbers.size());
  }

  std::optional<size_t> get(nb::handle op) const {
    auto found = numbers.find(toOperation(op).ptr);
    return found == numbers.end() ? std::nullopt : std::optional(found->second);
  }

private:
  std::unordered_map<void *, size_t> numbers;
};

/// Releases the GIL. A fork waits for these to end, or its child could find one
/// of LLVM's locks held. It has the GIL meanwhile, so that no other starts.
class Unlocked {
public:
  Unlocked() {
    ++count;
    released.emplace();
  }
  ~Unlocked() { --count; }

  static void waitForAll() {
    while (count > 0)
      usleep(1000);
  }

  /// A daemon thread, or an interrupted compile, may still be in one as the
  /// process ends. LLVM's static destructors would then free what it uses.
  static void skipDestructorsIfAny() {
    // The handler that is registered last runs first.
    on_exit(
        [](int status, void *) {
          if (count == 0)
            return;
          std::fflush(nullptr);
          _exit(status);
        },
        nullptr);
  }

private:
  static inline std::atomic<int> count{0};
  std::optional<nb::gil_scoped_release> released;
};

} // namespace

/// A pass manager's other threads would wait forever for the GIL.
static std::optional<std::string> schedule(const std::string &request) {
  if (!PyGILState_GetThisThreadState())
    return std::nullopt;
  nb::gil_scoped_acquire locked;
  try {
    auto reply = nb::cast<nb::bytes>(
        nb::module_::import_("tirbridge.bridges.transform_ops")
            .attr("answer")(nb::bytes(request.data(), request.size())));
    return std::string(reply.c_str(), reply.size());
  } catch (nb::python_error &error) {
    // It cannot pass through MLIR, so it is raised again once the pass fails.
    if (error.matches(PyExc_KeyboardInterrupt))
      PyErr_SetInterrupt();
    else
      error.discard_as_unraisable("a transform op");
    return "";
  }
}

NB_MODULE(_native, module) {
  using std::string;
  pthread_atfork(Unlocked::waitForAll, nullptr, nullptr);
  mlir::tir::setScheduler(schedule);
  Py_AtExit(Unlocked::skipDestructorsIfAny);
  module.def("register_dialect", [](nb::handle context) {
    registerDialect(unwrap(context, mlirPythonCapsuleToContext));
  });
  module.def(
      "sink_expressions", [](const nb::list &roots, const nb::list &discarded) {
        return sinkExpressions(toOperations(roots), toOperations(discarded));
      });
  module.def("floats", [](nb::handle op) { return floats(toOperation(op)); });
  module.def("sees_wrapping",
             [](nb::handle op) { return seesWrapping(toOperation(op)); });
  module.def("match_update", [](nb::handle store) {
    auto [load, reducer] = matchUpdate(toOperation(store));
    return std::tuple(toCapsule(load), reducer);
  });
  module.def("match_paired_update", [](nb::handle block) -> nb::object {
    auto convert = [](MlirOperation best, MlirOperation index, MlirValue term,
                      MlirValue newIndex, const auto &...rest) -> nb::object {
      if (!best.ptr)
        return nb::none();
      return nb::make_tuple(toCapsule(best), toCapsule(index),
                            nb::steal(mlirPythonValueToCapsule(term)),
                            nb::steal(mlirPythonValueToCapsule(newIndex)),
                            rest...);
    };
    return std::apply(convert, matchPairedUpdate(toOperation(block)));
  });
  module.def("identity", [](const string &reducer, nb::handle type) {
    return orRaise(getIdentity(reducer, unwrap(type, mlirPythonCapsuleToType)));
  });
  module.def("varies_in", [](nb::handle loop, nb::handle buffer) {
    return variesIn(toOperation(loop),
                    unwrap(buffer, mlirPythonCapsuleToValue));
  });
  module.def("parameters_of", [](nb::handle attribute) {
    return nb::steal(mlirPythonAttributeToCapsule(
        getParameters(unwrap(attribute, mlirPythonCapsuleToAttribute))));
  });
  module.def("raw_data", [](nb::handle attribute) -> nb::object {
    auto data = getRawData(unwrap(attribute, mlirPythonCapsuleToAttribute));
    if (!data)
      return nb::none();
    return nb::steal(PyMemoryView_FromMemory(
        const_cast<char *>(data->data()), static_cast<Py_ssize_t>(data->size()),
        PyBUF_READ));
  });
  module.def("collect", [](nb::handle root, const std::vector<string> &names) {
    return toCapsules(collect(toOperation(root), names));
  });
  module.def("find_other_user",
             [](nb::handle root, const std::vector<string> &names) {
               return toCapsule(findOtherUser(toOperation(root), names));
             });
  module.def("list_strings",
             [](nb::handle root, const string &name, const string &key) {
               return listStrings(toOperation(root), name, key);
             });
  module.def("list_symbols",
             [](nb::handle root) { return listSymbols(toOperation(root)); });
  module.def("find_by_id", [](nb::handle root, int64_t id) {
    return toCapsule(findById(toOperation(root), id));
  });
  module.def("fingerprint",
             [](nb::handle root) { return fingerprint(toOperation(root)); });
  nb::class_<Positions>(module, "Positions")
      .def(nb::init<nb::handle, const std::vector<string> &>())
      .def("get", &Positions::get);
  nb::class_<Snapshot>(module, "Snapshot")
      .def(
          "__init__",
          [](Snapshot *self, nb::handle function, const Snapshot *earlier) {
            new (self) Snapshot(toOperation(function), earlier);
          },
          nb::arg(), nb::arg().none(), nb::keep_alive<1, 2>())
      .def("restore", [](const Snapshot &self,
                         nb::handle root) { self.restore(toOperation(root)); })
      .def("find_changed", [](const Snapshot &self, nb::handle function,
                              const nb::list &touched) {
        return toCapsules(
            self.findChanged(toOperation(function), toOperations(touched)));
      });

  module.def("host_machine", [] {
    Machine host = getHostMachine();
    return std::tuple(host.triple, host.cpu, host.features);
  });
  module.def("list_processors", [](const string &triple) {
    return orRaise(listProcessors(triple));
  });
  module.def("list_features", [](const string &triple, const string &cpu,
                                 const string &features) {
    return orRaise(listFeatures({triple, cpu, features}));
  });
  module.def("gpu_limits", [] {
    using namespace mlir::tir;
    return std::tuple(
        kWarpSize, kMostThreads,
        std::vector(std::begin(kMostExtents), std::end(kMostExtents)),
        std::map(std::begin(kSharedLimits), std::end(kSharedLimits)));
  });
  nb::class_<Cancellation>(module, "Cancellation")
      .def(nb::init<>())
      .def("request", [](Cancellation &self) { self.isRequested = true; });
  module.def("run_passes", [](nb::handle passes, nb::handle root,
                              const Cancellation &cancellation) {
    MlirPassManager manager = unwrap(passes, mlirPythonCapsuleToPassManager);
    MlirOperation op = toOperation(root);
    Unlocked unlocked;
    return runPasses(manager, op, cancellation);
  });
  module.def("emit_code",
             [](nb::handle source, const string &triple, const string &cpu,
                const string &features, const string &format,
                const std::map<string, string> &strings, const string &library,
                const Cancellation &cancellation) {
               MlirOperation op = toOperation(source);
               string code;
               {
                 Unlocked unlocked;
                 code = orRaise(emitCode(op, {triple, cpu, features}, format,
                                         {strings, library}, cancellation));
               }
               return nb::bytes(code.data(), code.size());
             });

  // A kernel that is still alive at exit is no leak.
  nb::set_leak_warnings(false);
  nb::class_<LoadedCode>(module, "LoadedCode")
      .def_static("load",
                  [](const nb::bytes &object, const string &runtime) {
                    return orRaise(LoadedCode::load(
                        string(object.c_str(), object.size()), runtime));
                  })
      .def("lookup", [](LoadedCode &code, const string &symbol) {
        return orRaise(code.lookup(symbol));
      });
}
