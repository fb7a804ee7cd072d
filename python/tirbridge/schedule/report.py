"""What the rules did with each stage, as `Schedule.explain` tells it."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple


class Verdict(NamedTuple):
    """What one rule made of one stage."""

    function: str
    stage: str
    rule: str
    is_taken: bool
    detail: str
    """The plan, or why the rule declined."""


def explain(verdicts: Sequence[Verdict]) -> str:
    if not verdicts:
        return "No rule has looked at this schedule. Its trace lists the steps."
    stages: dict[str, dict[str, list[str]]] = {}
    for each in dict.fromkeys(verdicts):
        heading = each.rule if each.is_taken else f"{each.rule} declined"
        text = f"{heading}: {each.detail}".replace(" \n", "\n").replace("\n", "\n  ")
        stages.setdefault(each.function, {}).setdefault(each.stage, []).append(text)
    lines = []
    for function, own in stages.items():
        lines.append(f"function `{function}`")
        for stage, texts in own.items():
            lines += [f"  {stage}", *(textwrap.indent(text, "    ") for text in texts)]
    return "\n".join(lines)
