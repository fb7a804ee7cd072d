// The part of runtime/calls.py that every call runs: in Python it would cost as
// much as the call. It uses neither MLIR nor torch's C++.
//
// Nothing here has a destructor. A daemon thread that asks for the GIL at exit
// is unwound, and must not touch an object on its way out.

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <tvm/ffi/c_api.h>

#include <dlfcn.h>
#include <unistd.h>
#include <utility>

namespace {

PyObject *otherTypes, *plainTypes;

/// The calls under way, and the one thread that may start more during an exit.
long running = 0;
unsigned long exitingThread = 0;

struct {
  PyObject *entry, *outputs, *checkTensors, *noteWritten, *recover,
      *requiresGrad, *exchange, *dlpack, *function, *callByName, *capsule,
      *tensor;
} names;

/// Consumes `answer`. It is -1 for a question that raised.
Py_ssize_t toNumber(PyObject *answer) {
  if (!answer)
    return -1;
  Py_ssize_t number = PyLong_AsSsize_t(answer);
  Py_DECREF(answer);
  return number;
}

PyObject *callMethod(PyObject *object, PyObject *method,
                     PyObject *argument = nullptr) {
  return PyObject_CallMethodObjArgs(object, method, argument, nullptr);
}

/// A method that takes no arguments. For objects of one type, it is looked up
/// once and called as the C function that it is, in half of the time.
class Question {
public:
  explicit constexpr Question(const char *name) : name(name) {}

  PyObject *ask(PyObject *object) {
    if (Py_TYPE(object) == type)
      return function(object, nullptr);
    PyObject *method = PyObject_GetAttrString(object, name);
    if (!method)
      return nullptr;
    if (PyCFunction_Check(method) && PyCFunction_GetSelf(method) == object &&
        PyCFunction_GetFlags(method) == METH_NOARGS && !type) {
      function = PyCFunction_GetFunction(method);
      type = Py_TYPE(object);
      Py_INCREF(reinterpret_cast<PyObject *>(type));
    }
    PyObject *answer = PyObject_CallNoArgs(method);
    Py_DECREF(method);
    return answer;
  }

private:
  const char *name;
  PyTypeObject *type = nullptr;
  PyCFunction function = nullptr;
};
Question isNegated("is_neg"), storageOf("untyped_storage"),
    addressOf("data_ptr"), bytesOf("nbytes");

/// One call of DLPack's C interface costs less than one method of a tensor.
bool describe(PyObject *tensor, DLTensor &view) {
  static const DLPackExchangeAPI *api = nullptr;
  if (!api) {
    PyObject *capsule = PyObject_GetAttr(tensor, names.exchange);
    if (capsule)
      api = static_cast<const DLPackExchangeAPI *>(
          PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
    Py_XDECREF(capsule);
  }
  return api && api->header.version.major == DLPACK_MAJOR_VERSION &&
         api->dltensor_from_py_object_no_sync &&
         api->dltensor_from_py_object_no_sync(tensor, &view) == 0;
}

/// Whether the tensor holds its values in memory, and within its storage.
bool isSound(PyObject *tensor) {
  DLTensor view;
  if (toNumber(isNegated.ask(tensor)) != 0 || !describe(tensor, view))
    return false;
  // torch has no negative strides, and has checked that this cannot overflow.
  int64_t last = 0;
  for (int axis = 0; axis < view.ndim; ++axis) {
    if (view.shape[axis] == 0)
      return true;
    last += (view.shape[axis] - 1) * view.strides[axis];
  }
  uint64_t end = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset +
                 (last + 1) * (view.dtype.bits * view.dtype.lanes / 8);
  PyObject *storage = storageOf.ask(tensor);
  if (!storage)
    return false;
  Py_ssize_t start = toNumber(addressOf.ask(storage));
  Py_ssize_t room = start > 0 ? toNumber(bytesOf.ask(storage)) : -1;
  Py_DECREF(storage);
  return room >= 0 && end - start <= static_cast<uint64_t>(room);
}

bool hasTypeIn(PyObject *types, PyObject *value) {
  return PySet_Contains(types, reinterpret_cast<PyObject *>(Py_TYPE(value))) ==
         1;
}

/// Appends the tensors among the outputs to `written`. Returns whether a few
/// questions show that no argument has a flaw.
bool screen(PyObject *arguments, PyObject *outputs, PyObject *written) {
  Py_ssize_t count = PyTuple_Size(arguments);
  if (PyBytes_Size(outputs) != count)
    return false;
  for (Py_ssize_t at = 0; at < count; ++at) {
    PyObject *value = PyTuple_GetItem(arguments, at);
    if (hasTypeIn(otherTypes, value))
      continue;
    if (PyErr_Occurred() || !hasTypeIn(plainTypes, value) || !isSound(value))
      return false;
    if (PyBytes_AsString(outputs)[at] &&
        (toNumber(PyObject_GetAttr(value, names.requiresGrad)) != 0 ||
         PyList_Append(written, value) != 0))
      return false;
  }
  return true;
}

/// The list of the tensors that the call writes, or null if it is refused.
PyObject *findWritten(PyObject *self, PyObject *arguments) {
  PyObject *outputs = PyObject_GetAttr(self, names.outputs);
  if (!outputs)
    return nullptr;
  PyObject *written = PyList_New(0);
  bool isClear = !written || screen(arguments, outputs, written);
  Py_DECREF(outputs);
  if (isClear)
    return written;
  Py_DECREF(written);
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
    return nullptr;
  PyErr_Clear();
  return callMethod(self, names.checkTensors, arguments);
}

PyObject *recover(PyObject *self, PyObject *arguments, PyObject *written) {
  PyObject *type = nullptr, *error = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback)
    PyException_SetTraceback(error, traceback);
  PyObject *result = PyObject_CallMethodObjArgs(self, names.recover, arguments,
                                                error, written, nullptr);
  for (PyObject *each : {type, error, traceback})
    Py_XDECREF(each);
  return result;
}

PyObject *call(PyObject *self, PyObject *arguments, PyObject *keywords) {
  if (keywords && PyDict_Size(keywords) > 0)
    return PyObject_CallMethodObjArgs(self, names.callByName, arguments,
                                      keywords, nullptr);
  if (exitingThread && exitingThread != PyThread_get_thread_ident())
    for (PyEval_SaveThread();;)
      pause();
  Py_ssize_t at = 0, count = PyTuple_Size(arguments);
  while (at < count && hasTypeIn(otherTypes, PyTuple_GetItem(arguments, at)))
    ++at;
  PyObject *written = nullptr;
  if (at < count) {
    written = PyErr_Occurred() ? nullptr : findWritten(self, arguments);
    if (!written)
      return nullptr;
  }
  PyObject *entry = PyObject_GetAttr(self, names.entry);
  ++running;
  PyObject *result = entry ? PyObject_Call(entry, arguments, nullptr) : nullptr;
  --running;
  Py_XDECREF(entry);
  Py_XDECREF(result);
  result = !result   ? recover(self, arguments, written ? written : Py_None)
           : written ? callMethod(self, names.noteWritten, written)
                     : Py_NewRef(Py_None);
  Py_XDECREF(written);
  return result;
}

/// Raises what the runtime has left with tvm-ffi's library.
void raisePending(PyObject *packed) {
  auto take = reinterpret_cast<decltype(&TVMFFIErrorMoveFromRaised)>(
      dlsym(RTLD_DEFAULT, "TVMFFIErrorMoveFromRaised"));
  auto drop = reinterpret_cast<decltype(&TVMFFIObjectDecRef)>(
      dlsym(RTLD_DEFAULT, "TVMFFIObjectDecRef"));
  TVMFFIObjectHandle error = nullptr;
  take(&error);
  // A signal's handler may have raised already.
  if (error && !PyErr_Occurred()) {
    TVMFFIErrorCell *cell = TVMFFIErrorGetCellPtr(error);
    Py_XDECREF(PyObject_CallMethod(packed, "fail", "s#s#", cell->kind.data,
                                   cell->kind.size, cell->message.data,
                                   cell->message.size));
  }
  drop(error);
}

/// The kind of an array that is exported already, as a `capsule` for us and as
/// a `tensor` for tvm-ffi.
constexpr int32_t kExported = -2;

PyObject *callPacked(PyObject *, PyObject *const *given, Py_ssize_t count) {
  constexpr Py_ssize_t kMostArguments = 256;
  PyObject *packed = given[0], *address = given[1], *kinds = given[2];
  given += 3, count -= 3;
  auto kindOf = [&](PyObject *value) {
    return PyDict_GetItem(kinds, reinterpret_cast<PyObject *>(Py_TYPE(value)));
  };
  // A tensor on a GPU is left to tvm-ffi, which also passes on its stream.
  DLTensor views[kMostArguments];
  bool isDirect = count <= kMostArguments;
  for (Py_ssize_t at = 0; isDirect && at < count; ++at)
    isDirect = kindOf(given[at]) || (hasTypeIn(plainTypes, given[at]) &&
                                     describe(given[at], views[at]) &&
                                     views[at].device.device_type == kDLCPU);
  if (!isDirect) {
    PyErr_Clear();
    PyObject *function = PyObject_GetAttr(packed, names.function);
    PyObject *arguments = function ? PyTuple_New(count) : nullptr;
    for (Py_ssize_t at = 0; arguments && at < count; ++at) {
      PyObject *kind = kindOf(given[at]);
      PyObject *value = kind && PyLong_AsLong(kind) == kExported
                            ? PyObject_GetAttr(given[at], names.tensor)
                            : Py_NewRef(given[at]);
      if (value)
        PyTuple_SetItem(arguments, at, value);
      else
        Py_CLEAR(arguments);
    }
    PyObject *result =
        arguments ? PyObject_Call(function, arguments, nullptr) : nullptr;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    return result;
  }

  TVMFFIAny values[kMostArguments], result{};
  PyObject *capsules[kMostArguments];
  Py_ssize_t held = 0;
  for (Py_ssize_t at = 0; at < count && !PyErr_Occurred(); ++at) {
    TVMFFIAny &value = values[at] = {};
    PyObject *kind = kindOf(given[at]);
    value.type_index =
        kind ? static_cast<int32_t>(PyLong_AsLong(kind)) : kTVMFFIDLTensorPtr;
    if (!kind) {
      value.v_ptr = &views[at];
    } else if (value.type_index == kTVMFFIFloat) {
      value.v_float64 = PyFloat_AsDouble(given[at]);
    } else if (value.type_index == kTVMFFIBool) {
      value.v_int64 = PyObject_IsTrue(given[at]);
    } else if (value.type_index == kTVMFFIInt) {
      value.v_int64 = PyLong_AsLongLong(given[at]);
    } else if (PyObject *capsule =
                   value.type_index == kExported
                       ? PyObject_GetAttr(given[at], names.capsule)
                       : callMethod(given[at], names.dlpack)) {
      value.type_index = kTVMFFIDLTensorPtr;
      capsules[held++] = capsule;
      // A DLManagedTensor starts with its DLTensor.
      value.v_ptr = PyCapsule_GetPointer(capsule, "dltensor");
    }
  }
  if (!PyErr_Occurred()) {
    auto entry =
        reinterpret_cast<TVMFFISafeCallType>(PyLong_AsVoidPtr(address));
    PyThreadState *state = PyEval_SaveThread();
    int status = entry(nullptr, values, static_cast<int32_t>(count), &result);
    PyEval_RestoreThread(state);
    if (status != 0)
      raisePending(packed);
  }
  while (held > 0)
    Py_DecRef(capsules[--held]);
  return PyErr_Occurred() ? nullptr : Py_NewRef(Py_None);
}

PyObject *callBound(PyObject *, PyObject *const *given, Py_ssize_t count) {
  PyObject *entry = given[0], *bound = given[1];
  Py_ssize_t total = PyTuple_Size(bound), next = 2;
  PyObject *arguments = PyTuple_New(total);
  if (!arguments)
    return nullptr;
  for (Py_ssize_t at = 0; at < total; ++at) {
    PyObject *value = PyTuple_GetItem(bound, at);
    if (value == Py_None && next++ < count)
      value = given[next - 1];
    PyTuple_SetItem(arguments, at, Py_NewRef(value));
  }
  PyObject *result =
      next == count
          ? PyObject_Call(entry, arguments, nullptr)
          : PyErr_Format(PyExc_TypeError, "the wrong number of arguments");
  Py_DECREF(arguments);
  return result;
}

PyObject *stopOtherThreads(PyObject *, PyObject *) {
  exitingThread = PyThread_get_thread_ident();
  return PyLong_FromLong(running);
}

PyMethodDef functions[] = {
    {"call_packed",
     reinterpret_cast<PyCFunction>(reinterpret_cast<void *>(callPacked)),
     METH_FASTCALL, nullptr},
    {"call_bound",
     reinterpret_cast<PyCFunction>(reinterpret_cast<void *>(callBound)),
     METH_FASTCALL, nullptr},
    {"stop_other_threads", stopOtherThreads, METH_NOARGS, nullptr},
    {}};
PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void *>(call)}, {}};
PyType_Spec caller = {"tirbridge._calls.Caller", sizeof(PyObject), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tirbridge._calls", nullptr,
                          -1, functions};

} // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python chooses the name.
PyMODINIT_FUNC PyInit__calls() {
  for (auto [name, text] : {std::pair(&names.entry, "_entry"),
                            {&names.outputs, "_outputs"},
                            {&names.checkTensors, "_check_tensors"},
                            {&names.noteWritten, "_note_written"},
                            {&names.recover, "_recover"},
                            {&names.requiresGrad, "requires_grad"},
                            {&names.dlpack, "__dlpack__"},
                            {&names.function, "function"},
                            {&names.callByName, "_call_by_name"},
                            {&names.capsule, "capsule"},
                            {&names.tensor, "tensor"},
                            {&names.exchange, "__dlpack_c_exchange_api__"}}) {
    *name = PyUnicode_InternFromString(text);
    if (!*name)
      return nullptr;
  }
  otherTypes = PySet_New(nullptr);
  plainTypes = PySet_New(nullptr);
  PyObject *module = PyModule_Create(&definition);
  if (!module || PyModule_AddObjectRef(module, "OTHER_TYPES", otherTypes) ||
      PyModule_AddObjectRef(module, "PLAIN_TYPES", plainTypes) ||
      PyModule_AddObject(module, "Caller", PyType_FromSpec(&caller)))
    return nullptr;
  return module;
}
