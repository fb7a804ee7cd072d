"""The commands `tirbridge` and `tir-opt`. Each imports only what it needs, to start quickly."""

import os
import re
import sys
from argparse import ArgumentParser
from importlib import import_module
from typing import Any, NoReturn

import tirbridge as tb
from tirbridge.runtime.binaries import find_binary


def tir_opt() -> NoReturn:
    # The transform ops call back into this Python.
    os.environ.setdefault("TIRBRIDGE_PYTHON", sys.executable)
    os.execv(find_binary("tir-opt"), ["tir-opt", *sys.argv[1:]])


class _OptionParser(ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Its own pattern takes `-1e-3` and `-inf` for options.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf$)")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see --help\n")


def _add_program(parser: ArgumentParser, others: str) -> None:
    parser.add_argument("file", help=f"a script, MLIR or a .pt2 model; {others}")
    parser.add_argument("--function", help="the one function to take from the file")
    parser.add_argument("--target", help='such as "cpu -mcpu=haswell" or "cuda -arch=sm_90"')
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        metavar="NAME=N[:M]",
        help="a symbolic size, or the range to schedule it for; repeat it, or use commas",
    )
    parser.add_argument(
        "--constant",
        action="append",
        default=[],
        metavar="NAME",
        help="an input that is packed once, in any layout; repeat it, or use commas",
    )
    parser.add_argument(
        "--explain", action="store_true", help="say on standard error how each stage was scheduled"
    )
    parser.add_argument("--fast-math", action="store_true", help="trade exact rounding for speed")
    parser.add_argument("--gpu", help="a part of the name of the GPU whose timings count")


def _add_build(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", action="store_true", help="take linalg as a whole model, not as one kernel"
    )
    parser.add_argument("--trace", help="a schedule to apply first, as Trace.as_json wrote it")
    parser.add_argument("--auto", action="store_true", help="schedule it by the rules")
    parser.add_argument("--database", help="with --auto, take the best that was tuned into this")
    parser.add_argument(
        "--debug", action="store_true", help="check accesses, and wait for each GPU kernel"
    )
    parser.add_argument(
        "--no-check-bounds", action="store_true", help="trust every index to be in its buffer"
    )
    parser.add_argument(
        "--remarks", action="store_true", help="say on standard error what may make it slow"
    )
    parser.add_argument("--dump-ir", metavar="FOLDER", help="write the IR after each pass there")
    parser.set_defaults(profile=False)


def _add_call(parser: ArgumentParser, others: str = "or an exported kernel or model") -> None:
    _add_program(parser, others)
    parser.add_argument(
        "arguments",
        nargs="*",
        default=[],
        metavar="[NAME=]VALUE",
        help="a .npy file for a buffer, or a number for a scalar",
    )
    parser.add_argument("--threads", type=int, help="how many threads run parallel loops")


def _make_parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    parser = _OptionParser(prog="tirbridge", description=tb.__doc__)
    parser.add_argument("--version", action="version", version=f"tirbridge {tb.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    build = commands.add_parser("compile", help="compile a script, an MLIR module or a model")
    _add_program(build, "- for standard input")
    _add_build(build)
    build.add_argument("-o", "--output", help="the file to write; standard output by default")
    build.add_argument(
        "--emit",
        choices=("script", "tir", "mlir", "llvm", "asm", "ptx", "object", "library", "linalg"),
        help="what to write; by default what the output's suffix says, or else asm",
    )

    run = commands.add_parser("run", help="call a function or a model on .npy files")
    _add_call(run)
    _add_build(run)
    run.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="where an output goes, NAME.npy by default; or a folder for them all",
    )
    run.add_argument("--overwrite", action="store_true", help="let an output replace an input")

    bench = commands.add_parser("bench", help="time a function or a model on random inputs")
    _add_call(bench)
    _add_build(bench)
    bench.add_argument("--repeat", type=int, default=25, help="how many samples to take")
    bench.add_argument("--json", action="store_true", help="print the result as JSON")

    profile = commands.add_parser("profile", help="time each stage of a function or a model")
    _add_call(profile, "- for standard input")
    _add_build(profile)
    profile.set_defaults(profile=True)
    profile.add_argument("--repeat", type=int, default=10, help="how many calls to time")
    profile.add_argument("--json", action="store_true", help="print the result as JSON")
    profile.add_argument("--plot", help="draw a roofline in this .svg, .png or .pdf file")
    profile.add_argument("--timeline", metavar="FILE", help="write a trace for Perfetto, as JSON")

    tune = commands.add_parser("tune", help="search for a fast schedule, and write its trace")
    _add_call(tune, "- for standard input")
    tune.set_defaults(trace=None, auto=False, model=False)
    tune.add_argument("-o", "--output", default="-", help="the trace; standard output by default")
    tune.add_argument("--seconds", type=float, default=60, help="how long to search; 60 by default")
    tune.add_argument("--trials", type=int, help="stop after this many new programs")
    tune.add_argument("--seed", type=int, default=0, help="for the order of the search")
    tune.add_argument(
        "--database", default="tuning.db", help="where results are kept; tuning.db by default"
    )
    tune.add_argument("--plot", help="draw speed against time in this .svg, .png or .pdf file")
    tune.add_argument("--export", metavar="KIT", help="write candidates for a GPU into this folder")
    tune.add_argument("--timings", metavar="FILE", help="read what a kit measured")

    info = commands.add_parser("info", help="describe this installation and this machine")
    only = info.add_mutually_exclusive_group()
    only.add_argument("--plugin", action="store_true", help="print only the mlir-opt plugin's path")
    only.add_argument(
        "--runtime", action="store_true", help="print only the archive that object files need"
    )
    only.add_argument("--cmake", action="store_true", help="print only the CMake package's folder")
    only.add_argument("--mlir", action="store_true", help="print only MLIR's installation folder")
    return parser, dict(commands.choices)


def main(arguments: list[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    parser, commands = _make_parsers()
    if not words or words[0] not in commands:
        parser.parse_args(words)
        parser.error("the command comes first")
    # Only a parser with no subcommands lets options come between the arguments.
    options = commands[words[0]].parse_intermixed_args(words[1:])
    try:
        import_module(f"tirbridge.commands.{words[0]}").main(options)
    except BrokenPipeError:
        # Or Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (tb.Error, OSError, MemoryError) as error:
        print(f"tirbridge: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
