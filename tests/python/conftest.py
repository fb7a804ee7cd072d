import os
from collections import Counter

import pytest

from support.seeds import SEED

# The idle threads of NumPy and torch would spin on the cores that the other workers need.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["OMP_WAIT_POLICY"] = "passive"


def pytest_terminal_summary(terminalreporter):
    if SEED:
        terminalreporter.write_line(f"To draw the same cases again, set TIRBRIDGE_SEED={SEED}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if mark := item.get_closest_marker("sampled"):
            if seen[item.function] % mark.args[0]:
                item.add_marker("long")
            seen[item.function] += 1


@pytest.fixture(autouse=True, scope="session")
def own_cache_folder(tmp_path_factory):
    """Tests neither read nor fill the user's cache. Only those of the cache itself use one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIRBRIDGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TIRBRIDGE_CACHE_SIZE", "0")
        yield


@pytest.fixture
def plans(monkeypatch):
    """What the rules decide in this process, which a model does not keep."""
    from tirbridge.auto.protocol import Context

    said, report = [], Context.report

    def record(context, nest, rule, detail, is_taken=True):
        said.append(f"{rule}{'' if is_taken else ' declined'}: {detail}")
        report(context, nest, rule, detail, is_taken)

    monkeypatch.setattr(Context, "report", record)
    return said
