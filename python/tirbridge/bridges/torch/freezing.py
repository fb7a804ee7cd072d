"""Packed copies of weights, for each instance of a model that shares one compiled graph."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from tirbridge.runtime.arrays import Array, view_as_numpy
from tirbridge.runtime.model import Model

_version_of, _address_of = attrgetter("_version"), torch._C.TensorBase.data_ptr
# Each misses the cache in every call.
_PROBES, _PROBES_OF_A_WEIGHT = 256, 4


class _Probes:
    """Some elements of each weight, which reveal the writes that leave its version as it is.

    torch's fused optimizers write so, as do its batch norms and anything that goes through `.data`.
    """

    def __init__(self, arrays: Sequence[Array]) -> None:
        random, each = np.random.default_rng(0), max(_PROBES // len(arrays), _PROBES_OF_A_WEIGHT)
        addresses = [np.empty(0, "int64")]
        for array in (np.atleast_1d(array) for array in arrays if array.size):
            chosen = np.unravel_index(
                random.choice(array.size, min(each, array.size), False), array.shape
            )
            starts = array.ctypes.data + np.dot(array.strides, chosen)
            addresses.append(np.add.outer(starts, np.arange(array.itemsize)).ravel())
        # One view of all that lies between them lets one call read them.
        found = np.concatenate(addresses)
        first, end = (int(found.min()), int(found.max()) + 1) if found.size else (0, 0)
        self._memory: Array = np.ctypeslib.as_array(
            (ctypes.c_uint8 * (end - first)).from_address(first)
        )
        self._offsets: Array = found - first
        self._seen = self._read()

    def _read(self) -> bytes:
        return self._memory.take(self._offsets).tobytes()

    def are_unchanged(self) -> bool:
        """The weights must still be where they were."""
        return self._read() == self._seen


class _Frozen(NamedTuple):
    stamp: list[int]
    probes: _Probes
    model: Model
    watchers: list[Any]


class Instances:
    """A model for each set of weights, for as long as all of them live and none has changed."""

    def __init__(self, bind: Callable[[list[Any]], Model]) -> None:
        self._bind = bind
        self._known: dict[tuple[int, ...], _Frozen] = {}

    def find(self, weights: Sequence[Any]) -> Model:
        key = tuple(map(id, weights))
        stamp = [*map(_version_of, weights), *map(_address_of, weights)]
        instance = self._known.get(key)
        if instance is not None and instance.stamp == stamp and instance.probes.are_unchanged():
            return instance.model
        # The old copies go before the new ones are made.
        del instance
        self._known.pop(key, None)
        owner = weakref.ref(self)

        def forget(_: object) -> None:
            if instances := owner():
                instances._known.pop(key, None)

        # Once a tensor or its storage has died, another may take its id or its address.
        watched = [*weights, *(weight.untyped_storage() for weight in weights)]
        arrays = [view_as_numpy(weight) for weight in weights]
        probes, model = _Probes(arrays), self._bind(arrays)
        self._known[key] = _Frozen(
            stamp, probes, model, [weakref.ref(each, forget) for each in watched]
        )
        return model
