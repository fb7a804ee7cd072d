"""The errors that users catch, and the warnings that they see."""

import os
import sys
import warnings


class Error(Exception):
    """The base of every error that tirbridge raises about a program."""


class ScriptError(Error):
    """Script or MLIR text is not a valid program."""


class ScheduleError(Error):
    """A schedule step was refused. The schedule is as it was."""


class LayoutError(Error):
    """An index map cannot do what was asked of it."""


class CompileError(Error):
    """A program cannot be compiled for a target."""


class SimulationError(Error):
    """A program went wrong while it was interpreted."""


class DeviceError(Error):
    """This machine cannot run a kernel."""


class BoundsError(Error, IndexError):
    """An access would have left its buffer."""


class SimulatedBoundsError(BoundsError, SimulationError):
    """A bounds check failed in the simulator."""


def warn_caller(message: str) -> None:
    """Warn at the line that called into the package."""
    frame, level, package = sys._getframe(), 1, os.path.dirname(__file__) + os.sep
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
