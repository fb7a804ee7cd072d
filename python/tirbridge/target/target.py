"""The machine that code is generated for."""

import re
from collections.abc import Iterable, Mapping
from functools import cache

from tirbridge import _native
from tirbridge.errors import CompileError
from tirbridge.target.hardware import (
    Caches,
    GpuChip,
    GpuLimits,
    capability_of,
    count_host_cores,
    gpu_limits,
    host_caches,
    typical_caches,
    typical_chip,
)

_OPTIONS = {
    "cpu": ("mcpu", "mtriple", "mattr", "num-cores"),
    "cuda": ("arch",),
    "gpusim": ("arch",),
}
# TVM's options that state a GPU's limits. Here the architecture fixes them.
_LIMITS = {
    "max_num_threads": "max_num_threads",
    "max_threads_per_block": "max_num_threads",
    "max_shared_memory_per_block": "max_shared_memory_per_block",
    "thread_warp_size": "thread_warp_size",
}
# The oldest version of PTX that each GPU takes, since a driver refuses any newer than itself.
_PTX_VERSIONS = {
    "sm_75": 70,
    "sm_80": 71,
    "sm_86": 71,
    "sm_87": 74,
    "sm_89": 78,
    "sm_90": 78,
    "sm_90a": 84,
    "sm_100": 86,
    "sm_120": 87,
}
# Every later GPU runs its PTX too.
_DEFAULT_GPU = "sm_80"
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
# LLVM aborts on some other systems and object formats, and gnux32 would give pointers 32 bits.
_PLAIN_TRIPLE = re.compile(
    r"\w+(-(unknown|none|pc|redhat|suse|alpine|amazon|conda\w*|poky|oe|buildroot|nvidia)?)?"
    r"-linux(-(gnu|musl|unknown|android[0-9]{0,3}))?"
)
_BASELINES = {"x86_64": "x86-64", "aarch64": "generic"}
# LLVM lists tuning hints among a CPU's features. These are instructions that it may emit.
_INSTRUCTIONS = (
    *("sse", "ssse", "avx", "fma", "xop", "f16c", "bmi", "tbm", "lzcnt", "popcnt", "movbe", "adx"),
    *("gfni", "egpr", "ndd", "push2pop2", "ppx", "ccmp", "sve", "dotprod", "i8mm", "bf16"),
    *("fullfp16", "fp16fml", "sha3", "cssc", "mops", "rdm"),
)


@cache
def _host() -> tuple[str, str, str]:
    triple, cpu, features = _native.host_machine()
    return triple, cpu, features


@cache
def _features(triple: str, cpu: str, features: str) -> dict[str, bool]:
    return dict(_native.list_features(triple, cpu, features))


def _system(triple: str) -> tuple[str | None, bool]:
    parts = triple.split("-")
    return _ARCHITECTURES.get(parts[0]), "linux" in parts


def _suggest(name: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(name[:60].lower(), list(known), 1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _check_name(what: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise CompileError(f"unknown {what} {name!r:.60}{_suggest(name, known)}")


def _split(description: str | Mapping[str, object]) -> list[str]:
    """The kind, and then a word for each option."""
    if isinstance(description, str):
        # As in TVM, a space may stand for the `=` of an option.
        return re.sub(r"(\s-[\w-]+)\s+(?=[\w+])", r"\1=", description).split() or [""]
    if "kind" not in description:
        raise CompileError('the dict of a target needs a "kind", such as "cpu"')
    words = [str(description["kind"])]
    for name, value in description.items():
        items = value if isinstance(value, list | tuple) else [value]
        if name != "kind" and value is not None and items:
            words.append(f"-{name}={','.join(map(str, items))}")
    return words


def _read_options(kind: str, words: Iterable[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    known = _OPTIONS[kind] + (() if kind == "cpu" else tuple(_LIMITS))
    for word in words:
        name, _, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or name not in known or not value:
            expected = ", ".join(f"-{each}=" for each in _OPTIONS[kind])
            hint = _suggest(f"-{name}=", (f"-{each}=" for each in known))
            raise CompileError(f"unknown target option {word!r:.60}; expected {expected}{hint}")
        options[name] = f"{options[name]},{value}" if name == "mattr" in options else value
    return options


class Target:
    """`"cpu"` is this machine, and `-mcpu`, `-mtriple` and `-mattr` name another.

    `"cuda"` is an NVIDIA GPU and `"gpusim"` a simulated one, which `-arch` names. The code that
    launches their kernels runs on any CPU of this machine's architecture.

    A dict says the same, as in `{"kind": "cpu", "mcpu": "haswell"}`. Two spellings of one machine
    are equal.
    """

    kind: str
    arch: str | None
    """The GPU, such as `"sm_90"`."""
    triple: str
    cpu: str
    features: str
    """LLVM's list of features to add to the CPU's, and to take away."""
    num_cores: int
    """What `-num-cores` says, or else the number that this process may use."""

    def __init__(self, description: "str | Mapping[str, object] | Target" = "cpu") -> None:
        if isinstance(description, Target):
            # Not from its text: "cpu" may have been pickled on another machine.
            vars(self).update(vars(description))
            return
        if not isinstance(description, str | Mapping):
            raise TypeError(f'a target is a string such as "cpu", but got {description!r:.60}')
        kind, *words = _split(description)
        self.kind = "cpu" if kind == "llvm" else kind
        if self.kind not in _OPTIONS:
            hint = _suggest(kind, [*_OPTIONS, "llvm"])
            raise CompileError(
                f'unknown target {kind!r:.60}; expected "cpu", "cuda" or "gpusim"{hint}'
            )
        options = _read_options(self.kind, words)
        self._text = " ".join([self.kind, *words])
        self._stated_cores = cores = options.get("num-cores")
        if cores and not re.fullmatch(r"[1-9][0-9]{0,5}", cores):
            raise CompileError(f"-num-cores must be from 1 to 999999, not {cores!r:.60}")
        self.num_cores = int(cores) if cores else count_host_cores()
        self.arch = None if self.kind == "cpu" else options.get("arch", _DEFAULT_GPU)
        if self.arch is not None:
            if self.arch not in _PTX_VERSIONS:
                gpus = ", ".join(_PTX_VERSIONS) + _suggest(self.arch, _PTX_VERSIONS)
                raise CompileError(f"unknown GPU {self.arch!r:.60}; expected one of {gpus}")
            options["mcpu"] = "generic"
        for name in filter(options.__contains__, _LIMITS):
            if options[name] != str(limit := getattr(self, _LIMITS[name])):
                raise CompileError(f"-{name} is {limit} on {self.arch}, and cannot be changed")
        self._choose(options.get("mtriple"), options.get("mcpu"), options.get("mattr"))

    def _choose(self, triple: str | None, cpu: str | None, features: str | None) -> None:
        self.triple = triple or _host()[0]
        architecture, is_linux = _system(self.triple)
        is_plain = self.triple == _host()[0] or _PLAIN_TRIPLE.fullmatch(self.triple)
        if architecture is None or not is_linux or not is_plain:
            usual = [f"{each}-linux-gnu" for each in _BASELINES]
            expected = " or ".join(usual) + _suggest(self.triple, usual)
            raise CompileError(f"unknown triple {self.triple!r:.60}; expected {expected}")
        changes = []
        if cpu == "native" or (cpu is None and triple is None):
            if _system(self.triple) != _system(_host()[0]):
                raise CompileError(f"-mcpu=native is this machine, which is not {self.triple}")
            self.cpu, changes = _host()[1], [_host()[2]]
        else:
            self.cpu = _BASELINES[architecture] if cpu in (None, "generic") else str(cpu)
            _check_name(f"{architecture} CPU", self.cpu, _native.list_processors(self.triple))
        for change in features.split(",") if features else ():
            signed = change if change.startswith(("+", "-")) else "+" + change
            _check_name("feature", signed[1:], _features(self.triple, "", ""))
            changes.append(signed)
        self.features = ",".join(filter(None, changes))
        # LLVM ends the process if it is asked for code that breaks the calling convention.
        for needed in (
            ("64bit", "64bit-mode", "sse2") if architecture == "x86_64" else ("fp-armv8",)
        ):
            if not self.has(needed):
                raise CompileError(f"the target {self._text!r:.80} lacks the feature {needed}")
        if any(map(self.has, ("16bit-mode", "32bit-mode", "x32", "soft-float"))):
            raise CompileError(f"the target {self._text!r:.80} is not a 64-bit one with floats")

    def has(self, feature: str) -> bool:
        return _features(self.triple, self.cpu, self.features).get(feature, False)

    def _offers(self, feature: str) -> bool:
        """Whether kernels may use a CPU's feature, or what came with a GPU such as `sm_80`.

        Only `sm_90a` itself offers `sm_90a`, beside all that `sm_90` does.
        """
        wanted = re.fullmatch(r"sm_(\d{1,4})(a?)", feature)
        if self.arch is None or wanted is None:
            return self.arch is None and self.has(feature)
        return self.arch == feature if wanted[2] else capability_of(self.arch) >= int(wanted[1])

    @property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512f") else 256 if self.has("avx") else 128

    @property
    def vector_registers(self) -> int:
        return 32 if self.has("avx512f") or _system(self.triple)[0] == "aarch64" else 16

    @property
    def caches(self) -> Caches:
        """Measured if the CPU is this machine's, and otherwise typical of its family."""
        is_here = self.cpu == _host()[1] and not self._foreign_here()
        return (host_caches() if is_here else None) or typical_caches(self.cpu)

    @property
    def _limits(self) -> GpuLimits:
        if self.arch is None:
            raise AttributeError(f"the target {self._text!r:.80} has no GPU, and so no such limit")
        return gpu_limits(self.arch)

    @property
    def _chip(self) -> GpuChip:
        assert self.arch is not None
        return typical_chip(self.arch)

    @property
    def max_num_threads(self) -> int:
        """In a thread block."""
        return self._limits.threads

    @property
    def max_shared_memory_per_block(self) -> int:
        """In bytes."""
        return self._limits.shared_bytes

    @property
    def thread_warp_size(self) -> int:
        return self._limits.warp_size

    @property
    def max_block_extents(self) -> tuple[int, ...]:
        """Of `threadIdx.x`, `y` and `z`."""
        return self._limits.block

    @property
    def max_grid_extents(self) -> tuple[int, ...]:
        """Of `blockIdx.x`, `y` and `z`."""
        return self._limits.grid

    def _gpu_machine(self) -> tuple[str, str, str]:
        """The GPU as LLVM names it: a triple, a processor and features."""
        assert self.arch is not None
        return "nvptx64-nvidia-cuda", self.arch, f"+ptx{_PTX_VERSIONS[self.arch]}"

    def _in_full(self) -> str:
        """Text that means the same on any machine."""
        if self.arch is not None:
            return f"{self.kind} -arch={self.arch}"
        features = f" -mattr={self.features}" if self.features else ""
        cores = f" -num-cores={self.num_cores}" if self._stated_cores else ""
        return f"cpu -mtriple={self.triple} -mcpu={self.cpu}{cores}{features}"

    def _instructions(self) -> list[str]:
        return [
            name
            for name, wanted in _features(self.triple, self.cpu, self.features).items()
            if wanted and name.startswith(_INSTRUCTIONS) and "unaligned" not in name
        ]

    def _foreign_here(self) -> str | None:
        if _system(self.triple) != _system(_host()[0]):
            return f"it is for {self.triple}, and this machine is {_host()[0]}"
        return None

    def missing_here(self) -> str | None:
        """Why this machine's CPU cannot run the target's code, if it cannot."""
        if reason := self._foreign_here():
            return reason
        present = _features(*_host())
        missing = [name for name in self._instructions() if not present[name]]
        return f"this machine lacks {', '.join(missing[:8])}" if missing else None

    def _key(self) -> tuple[object, ...]:
        features = frozenset(filter(self.has, _features(self.triple, self.cpu, self.features)))
        return self.kind, self.arch, _system(self.triple), self.cpu, features, self.num_cores

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Target({self._text!r})"
