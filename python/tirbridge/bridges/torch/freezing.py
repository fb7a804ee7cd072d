"""Packed copies of weights, for each instance of a model that shares one compiled graph."""

import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from tirbridge.runtime.arrays import view_as_numpy
from tirbridge.runtime.model import Model

_version_of, _address_of = attrgetter("_version"), torch._C.TensorBase.data_ptr


class _Frozen(NamedTuple):
    stamp: list[int]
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
        if instance is not None and instance.stamp == stamp:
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
        model = self._bind([view_as_numpy(weight) for weight in weights])
        self._known[key] = _Frozen(stamp, model, [weakref.ref(each, forget) for each in watched])
        return model
