"""Splits the range of a symbolic size where one plan will not do for all of it."""

from collections.abc import Iterator

from tirbridge.auto.cpu.machine import Machine
from tirbridge.schedule.handles import Block


def make_versions(machine: Machine, blocks: list[Block]) -> Iterator[tuple[Machine, list[Block]]]:
    yield machine, blocks
