"""The values that an integer term can take, as the bit fields of packed weights have few."""

from tirbridge.analysis.terms import ScalarTerm

Range = tuple[int, int]
"""The least and the greatest, as signed numbers."""


def constant_in(term: ScalarTerm) -> int | None:
    if term.op == "index":
        return None if term.detail.terms else int(term.detail.constant)
    return int(term.detail.split()[2]) if term.op == "arith.constant" else None


def _bound(term: ScalarTerm, bits: int) -> Range | None:
    op = term.op.removeprefix("arith.")
    if (number := constant_in(term)) is not None:
        return number, number
    if op in ("select", "if"):
        ends = [end for each in term.operands[1:] for end in integer_range(each)]
        return min(ends), max(ends)
    if op not in ("extsi", "trunci", "extui", "andi", "addi", "subi", "shrsi", "shrui", "minui"):
        return None
    (least, most), *rest = map(integer_range, term.operands)
    if op in ("extui", "shrui") and least < 0:
        least, most = 0, 2 ** int(term.operands[0].type[1:]) - 1
    if not rest:
        return least, most
    low, high = rest[0]
    if op == "andi" and (least, low) == (most, high):
        return least & low, least & low
    if op in ("andi", "minui"):
        ends = [end for start, end in ((least, most), (low, high)) if start >= 0]
        return (0, min(ends)) if ends else None
    if op in ("addi", "subi"):
        return (least + low, most + high) if op == "addi" else (least - high, most - low)
    return (least >> low, most >> low) if low == high and 0 <= low < bits else None


def integer_range(term: ScalarTerm) -> Range:
    if term.type == "i1":
        return -1, 0
    bits = 64 if term.type == "index" else int(term.type[1:])
    least, most = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    found = _bound(term, bits)
    return found if found and least <= found[0] and found[1] <= most else (least, most)
