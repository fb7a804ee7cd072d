"""`tirbridge tune`."""

import json
import os
import sys
from argparse import Namespace

import tirbridge as tb
from tirbridge.commands.arguments import assign, read_value
from tirbridge.commands.hints import read_options
from tirbridge.commands.programs import choose_function, read_program, set_threads
from tirbridge.compiler.signatures import signature_with_packings
from tirbridge.runtime.clocks import spell_seconds
from tirbridge.runtime.files import is_file_in_folder, write_atomically
from tirbridge.script.program import to_laid_out
from tirbridge.tuning.run import Run
from tirbridge.tuning.trials import rank_winners
from tirbridge.tuning.tuner import replay_into, tune_functions


def _check_outputs(options: Namespace, inputs: list[str]) -> None:
    taken = {os.path.realpath(path): "an input" for path in (options.file, *inputs)}
    outputs = {"database": options.database, "plot": options.plot, "trace": options.output}
    for what, path in outputs.items():
        if path is None or (what, path) == ("trace", "-"):
            continue
        real = os.path.realpath(path)
        if real in taken:
            raise tb.Error(f"{path} is {taken[real]}; write the {what} to another file")
        if not is_file_in_folder(path):
            raise tb.Error(f"cannot write the {what} to {path!r}, which is not a file in a folder")
        taken[real] = f"the {what}"


def _summarize(run: Run, kit: str | None) -> str:
    tried = [each for each in run.trials if each.status != "repeat"]
    failed = sum(each.status == "failed" for each in tried)
    counts = f"{run.count} new trials, {len(tried)} in all, {failed} failed"
    if kit is not None:
        counts = f"{len(tried)} trials, {failed} failed, {run.count} more exported to {kit}"
    outcome = "nothing is known to beat the rules"
    for best in rank_winners(run.trials)[:1]:
        outcome = f"{spell_seconds(best.seconds or 0)}, {1 / run.ratio:.2f}x the rules' speed"
    return f"{run.function.name}: {outcome} ({counts}{', none left' * run.is_exhausted})"


def main(options: Namespace) -> None:
    module = to_laid_out(read_program(options), "tune")
    function = module[choose_function(module, options.function, options.file)]
    signature = signature_with_packings(function.operation)
    given = assign(options.arguments, signature.parameters, "parameter")
    parameters = [each for each in signature.parameters if each.name in given]
    files = [given[each.name] for each in parameters if each.is_buffer]
    _check_outputs(options, [*files, *filter(None, [options.timings])])
    hints = read_options(options)
    for name in hints.numbers.keys() & hints.ranges.keys():
        raise tb.Error(f"give `{name}` either a number or a range to tune for")
    set_threads(options)
    try:
        sch, (run,) = tune_functions(
            function,
            tb.Target(options.target or "cpu"),
            options.seconds,
            options.database,
            trials=options.trials,
            seed=options.seed,
            sizes=hints.sizes,
            constants=hints.constants,
            inputs={each.name: read_value(each, given[each.name]) for each in parameters},
            plot=options.plot,
            fast_math=options.fast_math,
            gpu=options.gpu,
            export=options.export,
            timings=options.timings,
        )
    except ValueError as error:
        raise tb.Error(str(error)) from None
    if len(module) > 1:
        # So that the trace applies to the file, with `--function` or without.
        own, sch = sch, tb.Schedule(module)
        replay_into(sch, function.name, own)
    text = json.dumps(sch.trace.as_json()) + "\n"
    if options.output == "-":
        sys.stdout.write(text)
    else:
        write_atomically(options.output, text.encode())
    if options.explain:
        print(sch.explain(), file=sys.stderr)
    print(_summarize(run, options.export), file=sys.stderr)
