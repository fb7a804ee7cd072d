"""What results are filed under."""

import hashlib
from collections.abc import Hashable

from mlir import ir

from tirbridge.ir.constants import is_bulky
from tirbridge.ir.equality import Numbering, significant_attributes
from tirbridge.ir.structure import name_of
from tirbridge.script.program import PrimFunc
from tirbridge.target.target import Target

ON = " on "


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _spell(key: object) -> str:
    """The same in every process, which the order of a set is not."""
    if isinstance(key, frozenset):
        return f"{{{','.join(sorted(map(_spell, key)))}}}"
    return f"({','.join(map(_spell, key))})" if isinstance(key, tuple) else ascii(key)


class _Hashing(Numbering):
    """Numbers that need no shared table, and that leave out the names of blocks too."""

    def _number(self, *key: Hashable) -> int:
        return int(digest(_spell(key).encode()), 16)

    def _heading(self, op: ir.OpView) -> int:
        if name_of(op) != "tir.block":
            return super()._heading(op)
        attributes = significant_attributes(op)
        del attributes["block_name"]
        return self._number(frozenset(attributes.items()), *map(self._of, op.operands))


def function_key(function: PrimFunc, prints_constants: bool = False) -> str:
    """Equal for functions that differ only in names and locations.

    Earlier releases printed large constants into it.
    """

    def spell(op: ir.OpView) -> Hashable:
        if not prints_constants and is_bulky(op):
            return frozenset(significant_attributes(op).items())
        return str(op.operation.get_asm(print_generic_op_form=True))

    own = function.operation
    texts = frozenset(spell(op) for op in own.parent.regions[0].blocks[0] if op != own)
    return digest(_spell((_Hashing({}, own)._describe_alone(), texts)).encode())


def target_key(target: Target, threads: int, fast_math: bool = False) -> str:
    """That of a GPU's trials goes on with `ON` and the model that they ran on."""
    options = " fast-math" * fast_math
    if target.arch:
        return target._in_full() + options
    architecture = target.triple.partition("-")[0]
    return (
        f"{architecture} {target.cpu} features={digest(_spell(_changes(target)).encode())[:8]} "
        f"cores={target.num_cores} threads={threads}{options}"
    )


def _changes(target: Target) -> frozenset[str]:
    """Against the plain CPU, so that a feature which a later LLVM learns of changes no key."""
    plain = Target(f"cpu -mtriple={target.triple} -mcpu={target.cpu}")
    return frozenset(target._instructions()) ^ frozenset(plain._instructions())
