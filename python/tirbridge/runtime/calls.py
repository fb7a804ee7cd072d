"""Calling compiled code through tvm-ffi, with no copies."""

import builtins
import ctypes
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from importlib.util import find_spec
from numbers import Integral
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from tirbridge._calls import Caller, call_packed
from tirbridge.errors import BoundsError, DeviceError
from tirbridge.runtime import forks  # noqa: F401 - it guards the first call
from tirbridge.runtime.torch_tensors import find_flaw, find_version_bumper, is_tensor

_DLPACK_CUDA = 2
# DLPack's code and width for each type that NumPy cannot export.
_DLPACK_TYPES = {
    "bfloat16": (4, 16),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
    "int4": (0, 4),
    "uint4": (1, 4),
}
# A DLTensor starts with a pointer, a device, a rank and a type code.
_DEVICE_OFFSET, _TYPE_CODE_OFFSET = 8, 20

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


# NumPy takes microseconds to spell a dtype.
_spell = lru_cache(str)


class Parameter(NamedTuple):
    name: str
    dtype: str
    is_buffer: bool
    is_written: bool


class Packing(NamedTuple):
    """One layout that a parameter was given. Maps are the text of a lambda."""

    index_map: str
    shape: Sequence[int]
    """Before the map, with -1 for a symbolic size."""
    pad_value: int | float | str


Size = int | str | list[Any]
"""A number, a symbol or a scalar parameter, or an operator's name and then its two operands."""


class Signature(NamedTuple):
    name: str
    parameters: Sequence[Parameter]
    packings: Mapping[str, Sequence[Packing]] = {}
    shapes: Mapping[str, Sequence[Size]] = {}
    """For a caller that allocates. A buffer is left out if a `Size` cannot say its shape."""
    strides: Mapping[str, Sequence[Size | None]] = {}
    """Those that a buffer declares, with `None` for one that a `Size` cannot say."""

    def check_count(self, count: int) -> None:
        if count != (wanted := len(self.parameters)):
            names = ", ".join(parameter.name for parameter in self.parameters)
            takes = f"{wanted} argument{'s' * (wanted != 1)}"
            raise TypeError(f"{self.name}({names}) takes {takes}, but got {count}")

    def order(self, positional: Sequence[object], named: Mapping[str, object]) -> list[object]:
        """The arguments of a call that gives some by name."""
        names = [parameter.name for parameter in self.parameters]
        rest, heading = names[len(positional) :], f"{self.name}({', '.join(names)})"
        for name in (name for name in named if name not in rest):
            cause = "got two values for" if name in names else "has no parameter"
            raise TypeError(f"{heading} {cause} {name!r:.60}")
        for name in (name for name in rest if name not in named):
            raise TypeError(f"{heading} needs a value for `{name}`")
        return [*positional, *(named[name] for name in rest)]

    def advise_packing(self, arguments: Sequence[object], error: BaseException) -> None:
        """Raise a better error, if `error` refuses an array that only lacks its layout."""
        for (name, _, _, is_written), value in zip(self.parameters, arguments):
            refusals = f"`{name}` must have rank", f"`{name}` must have shape"
            if name not in self.packings or not any(each in str(error) for each in refusals):
                continue
            shape, wanted = getattr(value, "shape", ()), self.packings[name][0].shape
            if len(shape) == len(wanted) and all(a in (-1, b) for a, b in zip(wanted, shape)):
                advice = f'pack it with `kernel.layouts["{name}"].map_array`'
                advice += f", or once with `kernel.with_constants({name}=...)`" * (not is_written)
                raise ValueError(f"{error}; its layout was changed, so {advice}") from None

    def refusal(self, parameter: Parameter, expected: str, got: str) -> str:
        return f"{self.name}: `{parameter.name}` must {expected}, but got {got}"

    def read_scalar(self, parameter: Parameter, value: Any) -> int | float:
        dtype = parameter.dtype
        if hasattr(value, "item") and not hasattr(value, "__dlpack__"):
            value = value.item()
        if not isinstance(value, numbers.Real if "float" in dtype else numbers.Integral):
            expected = f"be a scalar of type {dtype}"
            raise TypeError(self.refusal(parameter, expected, describe(value)))
        if "float" in dtype:
            try:
                return float(value)
            except OverflowError:
                raise ValueError(self.refusal(parameter, f"fit in {dtype}", "a huge int")) from None
        count = 2 ** (1 if dtype == "bool" else int(dtype.lstrip("uint")))
        number = int(value)  # type: ignore[call-overload]
        if not 0 <= number + (count // 2 if dtype.startswith("i") else 0) < count:
            got = str(number) if abs(number) < 2**128 else "a huge int"
            raise ValueError(self.refusal(parameter, f"fit in {dtype}", got))
        return int(number)

    def share(self, parameter: Parameter, to_numpy: Callable[[Any], Any], value: object) -> Any:
        """A NumPy array on the memory of `value`, which then counts as written if it may be."""
        expected = f"be an array of {parameter.dtype}"
        if not hasattr(value, "__dlpack__"):
            raise TypeError(self.refusal(parameter, expected, describe(value)))
        is_torch = is_tensor(value)
        if is_torch and (flaw := find_flaw(value, parameter.is_written)):
            raise ValueError(self.refusal(parameter, *flaw))
        try:
            array = to_numpy(value)
        except Exception as error:
            reason = str(error).partition("\n")[0]
            cause = f"one that DLPack cannot share ({reason:.120})"
            raise ValueError(self.refusal(parameter, expected, cause)) from None
        if is_torch and parameter.is_written:
            find_version_bumper()([value])
        return array

    def check_numpy(self, parameter: Parameter, array: Any) -> None:
        """The rules that only NumPy can break, since DLPack cannot describe the breach."""
        if (dtype := _spell(array.dtype)) != parameter.dtype:
            raise TypeError(self.refusal(parameter, f"have dtype {parameter.dtype}", dtype))
        if parameter.is_written and not array.flags.writeable:
            expected = "be writable, since it is an output"
            raise ValueError(self.refusal(parameter, expected, "a read-only array"))
        if not array.flags.c_contiguous and any(step % array.itemsize for step in array.strides):
            raise ValueError(
                self.refusal(parameter, "be contiguous", f"byte strides {array.strides}")
            )


def describe(value: object) -> str:
    if value is None:
        return "None"
    name = type(value).__name__
    return "an array" if hasattr(value, "__dlpack__") else f"a{'n' * (name[0] in 'aeiou')} {name}"


Entry = Callable[..., object]


def address_of(function: Any) -> int:
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


@cache
def load_ffi_library() -> None:
    """The runtime reports errors and hears signals through it."""
    package = find_spec("tvm_ffi")
    assert package and package.origin
    path = os.path.join(os.path.dirname(package.origin), "lib", "libtvm_ffi.so")
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    for name in "PyErr_CheckSignals", "PyGILState_Ensure", "PyGILState_Release":
        library.TVMFFIEnvRegisterCAPI(name.encode(), getattr(ctypes.pythonapi, name))


class _RetypedArray:
    def __init__(self, bits: Any, dtype: str) -> None:
        self._bits, self._dtype = bits, dtype

    def __dlpack__(self) -> object:
        capsule = self._bits.__dlpack__()
        tensor = _capsule_pointer(capsule, b"dltensor")
        ctypes.memmove(tensor + _TYPE_CODE_OFFSET, bytes(_DLPACK_TYPES[self._dtype]), 2)
        return capsule


class _PackedCopy(_RetypedArray):
    """Of the bytes of an array that has one 4-bit integer in each."""

    def __init__(self, elements: Any, dtype: str) -> None:
        from tirbridge.runtime.nibbles import pack

        self._elements, self._packed = elements, pack(elements)
        shape = SimpleNamespace(
            shape=elements.shape, flags=self._packed.flags, dtype=elements.dtype
        )
        super().__init__(_alias(shape, self._packed.ctypes.data, self._packed), dtype)

    def write_back(self) -> None:
        from tirbridge.runtime.nibbles import unpack

        self._elements[...] = unpack(self._packed, self._elements.shape)


class ExportedArray:
    """A NumPy array that many calls pass, and that DLPack therefore describes only once."""

    def __init__(self, array: Any, storage: Any = None) -> None:
        """`storage` holds the elements in their packed form, if they have one."""
        self._array, self._storage = array, array if storage is None else storage
        self.capsule = self._export()

    def _export(self) -> object:
        return export_alias(self._array, self._storage.ctypes.data, self._storage)

    @cached_property
    def tensor(self) -> object:
        """For a call that goes through tvm-ffi."""
        import tvm_ffi

        return tvm_ffi.from_dlpack(self._export())


@cache
def _list_plain_types() -> dict[type, int]:
    """With the index that tvm-ffi's C interface gives each, or else `kExported` of Calls.cpp."""
    import numpy

    integers = [int, *(numpy.dtype(code).type for code in "bBhHiIlLqQ")]
    floats = [float, numpy.float16, numpy.float32, numpy.float64]
    others = {
        bool: 2,
        numpy.bool: 2,
        numpy.ndarray: 7,
        _RetypedArray: 7,
        _PackedCopy: 7,
        ExportedArray: -2,
    }
    return dict.fromkeys(integers, 1) | dict.fromkeys(floats, 3) | others


class _Packed:
    """tvm-ffi's Python package is slow to import, so NumPy's and torch's host arrays bypass it."""

    def __init__(self, address: int, owner: object) -> None:
        self._address, self._owner = address, owner

    @cached_property
    def function(self) -> Entry:
        import tvm_ffi

        tvm_ffi.register_error("tirbridge.DeviceError", DeviceError)
        entry = tvm_ffi.Function.__from_extern_c__(self._address, keep_alive_object=self._owner)
        # The default comes from the environment.
        entry.release_gil = True
        return entry

    def fail(self, kind: str, message: str) -> NoReturn:
        error: Any = getattr(builtins, kind, DeviceError)(message)
        error.__tvm_ffi_error__ = None
        try:
            raise error
        finally:
            # Its traceback holds this frame.
            del error


def entry_at(address: int, owner: object) -> Entry:
    """The packed function at `address`, whose code `owner` keeps in memory."""
    load_ffi_library()
    return partial(call_packed, _Packed(address, owner), address, _list_plain_types())


def _is_from_runtime(error: Exception) -> bool:
    """And not from Python code that ran in the call, such as a signal's handler."""
    return hasattr(error, "__tvm_ffi_error__")


class Function(Caller):
    """A packed entry point, which the first call loads."""

    _uses_dlpack = True

    def __init__(self, signature: Signature | None, load: Callable[[], Entry]) -> None:
        self._signature, self._load = signature, load
        self._parameters = signature.parameters if signature else ()
        self._outputs = bytes(each.is_written for each in self._parameters)
        self._is_loaded = False

    def _recover(
        self, arguments: Sequence[object], failure: BaseException, written: list[object] | None
    ) -> None:
        """Finish a call whose entry point has raised."""
        try:
            is_final = isinstance(failure, IndexError | DeviceError) or not self._is_loaded
            if is_final or not isinstance(failure, Exception):
                raise failure
            self._call_carefully(arguments, failure)
        except IndexError as error:
            if not _is_from_runtime(error):
                raise
            raise BoundsError(str(error)) from None
        except (TypeError, ValueError) as error:
            # A refusal comes before anything is written.
            written = None
            if self._signature:
                self._signature.advise_packing(arguments, error)
            raise
        finally:
            # Its traceback holds this frame, and the cycle would keep the arguments.
            del failure
            self._note_written(written)

    def _call_by_name(self, positional: Sequence[object], named: Mapping[str, object]) -> None:
        self(*(self._signature.order(positional, named) if self._signature else ()))

    def _note_written(self, tensors: list[object] | None) -> None:
        if tensors:
            find_version_bumper()(tensors)

    def _check_tensors(self, arguments: Sequence[object]) -> list[object]:
        """Gives the torch tensors that the call writes."""
        tensors = [pair for pair in zip(self._parameters, arguments) if is_tensor(pair[1])]
        for parameter, value in tensors:
            if self._signature and (flaw := find_flaw(value, parameter.is_written)):
                raise ValueError(self._signature.refusal(parameter, *flaw))
        return [value for parameter, value in tensors if parameter.is_written]

    def _entry(self, *arguments: object) -> None:
        """Load the entry point, which hides this method from later calls."""
        entry = self._load()
        if self._uses_dlpack and any(each.dtype == "uint4" for each in self._parameters):
            entry = partial(_call_if_packed, entry)
        self._entry = entry  # type: ignore[method-assign, assignment]
        self._is_loaded = True
        self._entry(*arguments)

    def _call_carefully(self, arguments: Sequence[object], failure: Exception) -> None:
        """Explain a failure, or get past one that came only from tvm-ffi's limits."""
        assert self._signature is not None
        self._signature.check_count(len(arguments))
        parameters = self._signature.parameters
        adapted = [_adapt(self._signature, *pair) for pair in zip(parameters, arguments)]
        # Anything else comes from a kernel that has started, and may have written.
        if not isinstance(failure, BufferError | TypeError | ValueError | OverflowError):
            raise failure
        # So does what a signal's handler raised, of whatever class.
        is_wide = (isinstance(v, Integral) and not -(2**63) <= int(v) < 2**63 for v in arguments)
        is_refusal = _is_from_runtime(failure) or any(is_wide)
        buffers = (pair for each, *pair in zip(parameters, arguments, adapted) if each.is_buffer)
        if not is_refusal and all(given is made for given, made in buffers):
            raise failure
        self._entry(*adapted)
        for parameter, copy in zip(parameters, adapted):
            if isinstance(copy, _PackedCopy) and parameter.is_written:
                copy.write_back()


def _call_if_packed(entry: Entry, *arguments: object) -> object:
    """torch's DLPack describes `uint4` as bytes, which the runtime would take to be packed."""
    if any(str(getattr(each, "dtype", "")) == "torch.uint4" for each in arguments):
        raise TypeError("a tensor of torch.uint4 can only be passed for a buffer of uint4")
    return entry(*arguments)


def _adapt(signature: Signature, parameter: Parameter, value: Any) -> object:
    import numpy

    if not parameter.is_buffer:
        number = signature.read_scalar(parameter, value)
        # tvm-ffi's integers are signed, so the upper half of uint64 travels as a pointer.
        return ctypes.c_void_p(number) if isinstance(number, int) and number >= 2**63 else number
    if isinstance(value, numpy.generic) and not parameter.is_written:
        value = numpy.asarray(value)
    if parameter.dtype.endswith("int4"):
        from tirbridge.runtime.nibbles import view_unpacked

        as_bytes = parameter._replace(dtype="uint8")
        if (elements := view_unpacked(value, parameter.dtype)) is not None:
            signature.check_numpy(as_bytes, elements)
            return _PackedCopy(elements, parameter.dtype)
        parameter = as_bytes if str(getattr(value, "dtype", "")) == "uint8" else parameter
    if isinstance(value, numpy.ndarray):
        signature.check_numpy(parameter, value)
        # DLPack passes only a writable array, of a type that NumPy knows.
        is_plain = value.flags.writeable and parameter.dtype not in _DLPACK_TYPES
        return value if is_plain else _alias(value, value.ctypes.data, value)
    import tvm_ffi

    if hasattr(value, "__dlpack__"):
        with suppress(Exception):
            tvm_ffi.from_dlpack(value)
            # Not the tensor, which no longer knows its library's current stream.
            return value
    # Only DLPack 1.0 can share read-only memory. tvm-ffi does not ask for it, and drops the flag.
    if hasattr(value, "__dlpack__") and not parameter.is_written:
        with suppress(Exception):
            return tvm_ffi.from_dlpack(value.__dlpack__(max_version=(1, 0)))
    return _adapt(signature, parameter, signature.share(parameter, numpy.from_dlpack, value))


def export_alias(
    array: Any, address: int, owner: object, gpu: int | None = None, dtype: str | None = None
) -> object:
    """The DLPack capsule of an array like `array`, in memory that `owner` keeps at `address`."""
    capsule = _alias(array, address, owner, dtype).__dlpack__()
    if gpu is not None:
        tensor = _capsule_pointer(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + _DEVICE_OFFSET)[:] = [_DLPACK_CUDA, gpu]
    return capsule


def as_argument(bits: Any, dtype: str) -> object:
    """A NumPy array as a buffer of `dtype`, whose elements it holds in any type of that width."""
    return _alias(bits, bits.ctypes.data, bits, dtype)


def _alias(array: Any, address: int, owner: object, dtype: str | None = None) -> Any:
    import numpy

    is_foreign = (dtype := dtype or _spell(array.dtype)) in _DLPACK_TYPES
    interface = {
        "version": 3,
        "shape": array.shape,
        "strides": None if array.flags.c_contiguous else array.strides,
        "typestr": f"=u{array.itemsize}" if is_foreign else array.dtype.str,
        "data": (address, False),
    }
    alias = numpy.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    return _RetypedArray(alias, dtype) if is_foreign else alias
