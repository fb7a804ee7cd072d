"""Lets the tuner's workers, and those of a kit, run their kernels on the stand-in.

`MOCK_CUDA_PLAN` is JSON. It maps the threads of a block to the milliseconds of a launch, and to any
defect, as in `{"32": "1 hang"}`. Any other launch takes 1 ms of the stand-in's clock.
"""

import hashlib
import json
import os
import re
from pathlib import Path

from support.mock_cuda import build_for_the_cpu
from tirbridge.tuning.worker import Worker


class EmulatingWorker(Worker):
    def _compile(self, function, debug=False):
        kernel = super()._compile(function, debug)
        ptx = kernel.source("ptx")
        stem = Path(os.environ["MOCK_CUDA_MODULES"], hashlib.sha1(ptx.encode()).hexdigest())
        if not stem.with_suffix(".ptx").exists():
            threads = re.search(r"\.(?:max|req)ntid (\d+)", ptx)[1]
            plan = json.loads(os.environ["MOCK_CUDA_PLAN"])
            build_for_the_cpu([kernel.source("llvm")], stem.with_suffix(".so"))
            stem.with_suffix(".txt").write_text(plan.get(threads, "1"))
            stem.with_suffix(".ptx").write_text(ptx)
        return kernel
