"""`tirbridge profile`."""

import json
from argparse import Namespace

import tirbridge as tb
from tirbridge.commands.arguments import reporting_failures
from tirbridge.commands.bench import prepare_call
from tirbridge.commands.programs import find_same_file
from tirbridge.runtime.files import is_file_in_folder
from tirbridge.runtime.plots import check_plot


def main(options: Namespace) -> None:
    if options.plot:
        check_plot(options.plot)
    if options.timeline and not is_file_in_folder(options.timeline):
        raise tb.Error(f"cannot write to {options.timeline}, which is not a file in a folder")
    inputs = [options.file, options.trace, options.database]
    for path in filter(None, (options.plot, options.timeline)):
        if same := find_same_file(path, inputs):
            raise tb.Error(f"{path} would replace {same}; write to another file")
    call, restore = prepare_call(options)
    call.compiled.profile(reset=True)
    bound = call.bound()
    with reporting_failures():
        for _ in range(options.repeat):
            restore()
            bound()
    profile = call.compiled.profile()
    print(json.dumps(profile.as_json()) if options.json else profile)
    if options.timeline:
        profile.save_trace(options.timeline)
    if options.plot:
        profile.plot(options.plot)
