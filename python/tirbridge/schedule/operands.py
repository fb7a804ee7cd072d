"""Which parameters of a step become the operands of its transform op.

The build reads this too, so it imports nothing of the package.
"""

import re

ONE, OPTIONAL, MANY, GROUPS = "one", "optional", "many", "groups"
IMPLIED = ("step", "sch", "func")
"""The first parameter of a primitive, of `auto_tensorize` and of `auto_schedule`."""


def classify(annotation: str, is_starred: bool) -> str | None:
    """How many handles a parameter takes. It is None for one that becomes an attribute."""
    if not re.search(r"\b(Loop|Block)\b", annotation):
        return None
    if depth := annotation.count("Sequence[") + is_starred:
        return GROUPS if depth > 1 else MANY
    return OPTIONAL if annotation.endswith("None") else ONE
