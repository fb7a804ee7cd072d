"""`auto_schedule` keeps its results on disk."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T
from tirbridge.auto import cache, rules
from tirbridge.schedule import intrinsic
from tirbridge.target import target
from tirbridge.tuning import run

TEXT = """
@T.prim_func
def scale(a: T.handle, W: T.Buffer((64,)), b: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, 64))
    B = T.match_buffer(b, (n, 64))
    P = T.alloc_buffer((n, 64))
    for i, j in T.grid(n, 64):
        with T.block("P"):
            vi, vj = T.axis.remap("SS", [i, j])
            P[vi, vj] = A[vi, vj] * W[vj]
    for i, j in T.grid(n, 64):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = P[vi, vj] + 2
"""
SLOW = """
@T.prim_func
def scan(A: T.Buffer((1 << 20,))):
    for i in range(1, 1 << 20):
        A[i] += A[i - 1]  # a scan
"""


def parse(text=TEXT, file="one.py"):
    return T.from_source(text, filename=file)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TIRBRIDGE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TIRBRIDGE_CACHE_SIZE")
    return tmp_path / "cache"


@pytest.fixture
def runs(monkeypatch):
    """Gains an item whenever the rules really run."""
    done, apply = [], rules.apply_rules
    monkeypatch.setattr(rules, "apply_rules", lambda *given: done.append(1) or apply(*given))
    return done


def describe(sch):
    places = [each.operation.get_asm(enable_debug_info=True) for each in sch.mod.values()]
    return type(sch), sch.mod.script(), places, sch.trace.as_json(), sch.explain()


@pytest.mark.parametrize("machine", ["cpu", "cuda"])
def test_a_hit_is_the_same_schedule_and_takes_further_steps(machine, runs):
    module = tb.Module({"first": parse(), "second": parse()})
    fresh, hit = (tb.auto_schedule(module, machine) for _ in range(2))
    assert len(runs) == 1 and describe(hit) == describe(fresh)
    for sch in (fresh, hit):
        for at, loop in enumerate(sch.get_loops("B")):
            sch.annotate(loop, "depth", at)
        sch.cache_read("B", "W", "local")
    assert describe(hit) == describe(fresh)
    hit.trace.apply_to_schedule(replay := tb.Schedule(module))
    assert tb.structural_equal(replay.mod, hit.mod)
    if machine == "cpu":
        a, w, b = np.random.default_rng(0).random((3, 5, 64), "float32")
        tb.compile(hit.func)(a, w[0], b)
        np.testing.assert_allclose(b, a * w[0] + 2, rtol=1e-6)


def test_a_hit_warns_again_and_quotes_the_present_source(runs):
    for text in (SLOW, SLOW, SLOW.replace("# a scan", "# a sum")):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tb.auto_schedule(parse(text))
        (warning,) = caught
        assert text.splitlines()[4].strip() in str(warning.message) and warning.filename == __file__
    assert len(runs) == 2


def test_whatever_may_change_the_schedule_changes_the_key(monkeypatch):
    monkeypatch.setattr(rules, "apply_rules", lambda mod, *_: runs.append(1) or tb.Schedule(mod))
    runs, function = [], parse()

    def misses(*arguments, **options):
        runs.clear()
        tb.auto_schedule(*arguments, **options)
        return bool(runs)

    assert misses(function) and not misses(parse(), "llvm")
    assert misses(parse("\n" + TEXT)) and misses(parse(TEXT, "two.py"))
    assert misses(parse(TEXT.replace("+ 2", "+ 3"))) and misses(tb.Module({"other": function}))
    assert misses(function, "cpu -mcpu=generic") and misses(function, "cuda")
    assert misses(function, sizes={"n": 4}) and not misses(function, sizes={"n": (4, 4)})
    assert misses(function, constants=["W"])
    monkeypatch.setattr(target, "count_host_cores", lambda: 999)
    assert misses(function)
    smaller = tb.Target().caches._replace(l2=1 << 14)
    monkeypatch.setattr(target, "host_caches", lambda: smaller)
    assert misses(function)
    monkeypatch.setattr(cache, "rules_key", lambda: "other rules")
    assert misses(function)
    for name in ("_registry", "OVERRIDES"):
        monkeypatch.setattr(intrinsic, name, {})
    entry = tb.TensorIntrin.get("x86.avx512vnni.u8s8")
    tb.TensorIntrin.register("mine", entry.desc, entry.impl)
    assert not misses(function)
    tb.TensorIntrin.register("x86.avx512vnni.u8s8", entry.desc, entry.desc)
    assert misses(function)


def test_the_tuner_and_the_cache_know_the_rules_by_their_source(tmp_path, monkeypatch):
    assert run.rules_key is cache.rules_key
    (rule := tmp_path / "cpu/rule.py").parent.mkdir()
    monkeypatch.setattr(cache, "_RULES", str(tmp_path))
    found = []
    for text in ("TILE = 4", "TILE = 8", "TILE = 4"):
        rule.write_text(text)
        found.append(cache.rules_key.__wrapped__())
    assert found[0] == found[2] != found[1]


def test_a_damaged_entry_is_a_miss(folder, runs):
    expected = describe(tb.auto_schedule(parse()))
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert describe(tb.auto_schedule(parse())) == describe(tb.auto_schedule(parse())) == expected
    assert len(runs) == 2


def test_a_hit_in_another_process_imports_no_step_until_one_is_taken():
    sch = tb.auto_schedule(parse())
    tb.compile(sch)
    sch.annotate(sch.get_loops("B")[0], "note", 1)
    code = f"""
import sys, tirbridge as tb
sch = tb.auto_schedule(tb.script.from_source({TEXT!r}, filename="one.py"))
tb.compile(sch), sch.func
assert not {{"islpy", "tirbridge.auto.rules", "tirbridge.schedule.step"}} & set(sys.modules)
assert isinstance(sch, tb.Schedule) and type(sch) is tb.Schedule
sch.annotate(sch.get_loops("B")[0], "note", 1)
print(sch.trace)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{sch.trace}\n"
