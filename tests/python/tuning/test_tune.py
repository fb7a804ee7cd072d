"""`tb.tune` and `tirbridge tune`. Nothing here depends on how fast a kernel is."""

import itertools
import json
import os
import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

import tirbridge as tb
from support.paths import SAMPLES
from tirbridge import script as T
from tirbridge.auto.hints import Hints, read_hints
from tirbridge.commands.cli import main
from tirbridge.compiler.workers import START
from tirbridge.tuning import measuring, processes, run, worker
from tirbridge.tuning.keys import function_key
from tirbridge.tuning.sampling import sample_workloads
from tirbridge.tuning.search import Search
from tirbridge.tuning.space import Candidate, SearchSpace
from tirbridge.tuning.trials import Decision, Proposal, Trial
from tirbridge.tuning.workload import Workload

SAMPLE = SAMPLES / "v1/tuning.db"
SAMPLE_TARGET = "cpu -mtriple=x86_64-linux-gnu -mcpu=x86-64-v4 -num-cores=1"
SOURCE = """\
@T.prim_func
def product(A: T.Buffer((24, 64)), B: T.Buffer((64, 40)), C: T.Buffer((24, 40))):
    for i, j, k in T.grid(24, 40, 64):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] += A[vi, vk] * B[vk, vj]
"""
PRODUCT = T.from_source(SOURCE)
ROWS_SOURCE = SOURCE.replace("((24,", '(("n",').replace("24", "n")
ROWS = T.from_source(ROWS_SOURCE)
RENAMED = T.from_source(
    "\n" + SOURCE.replace("product", "g").replace("C", "Z").replace("B[", "W[").replace("B:", "W:")
)


@T.prim_func
def gather(A: T.Buffer((4,)), at: T.Buffer(("n",), "int32"), B: T.Buffer(("n",))):
    for i in range(n):
        B[i] = A[at[i] - 100]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(columns, path="t.db"):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT {columns} FROM trials ORDER BY id").fetchall()


def workers(parent=None):
    children = psutil.Process(parent).children(recursive=True)
    return [each for each in children if START in each.cmdline()]


def assert_multiplies(sch):
    a, b = (np.random.default_rng(1).random(shape, "float32") for shape in ((24, 64), (64, 40)))
    tb.compile(sch)(a, b, c := np.zeros((24, 40), "float32"))
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


def has_rows(count):
    return Path("t.db").exists() and Path("t.db").stat().st_size and len(rows("id")) >= count


def test_the_search_visits_a_changing_tree_once_and_is_seeded():
    def explore(seed):
        search, proposal, paths = Search(seed), Proposal(), []
        while proposal:
            first, second, third = (*proposal.prefix, 0, 0, 0)[:3]
            decisions = [Decision("a", list("wxyz"), first)]
            decisions += [Decision("b", list("pqrs"[: first + 1]), second)] * (first > 0)
            decisions += [Decision("c", list("uv"), third)] * (second == 1)
            search.tell(trial := Trial(decisions, ratio=1 + first * second / 100), proposal)
            paths.append(trial.path)
            proposal = search.ask()
        return paths

    assert len(explore(0)) == len(set(explore(0))) == 1 + 3 + 4 + 5
    assert explore(0) == explore(0) != explore(1)


def test_noise_does_not_win():
    noise = np.random.default_rng(0).lognormal(0, 0.2, (500, 30))
    assert sum(map(measuring.is_surely_faster, noise.tolist())) <= 3
    assert sum(map(measuring.is_surely_faster, (noise * 0.7).tolist())) >= 495


def test_the_search_tries_other_forms_early_and_stays_with_the_best():
    costs = {"a": 1.0, "b": 1.2, "c": 0.8}
    options = [f"{form} by {n}" for form in costs for n in range(10)]
    estimates = [1 + at / 400 for at in range(30)]
    search, proposal, forms = Search(0), Proposal((0,)), ""
    for _ in range(9):
        (taken,) = proposal.prefix
        forms += options[taken][0]
        decision = Decision("tile", options, taken, estimates)
        search.tell(Trial([decision], ratio=costs[forms[-1]]), proposal)
        proposal = search.ask()
    assert forms.endswith("c" * 7)


class Clocked:
    """Stands for the race at one size."""

    def __init__(self, ratio):
        self.ratio = ratio

    def enter(self, kernel):
        pass

    def move(self):
        pass

    def run(self, least, seconds):
        return measuring.Timing(1.0, self.ratio, [self.ratio] * least)


@pytest.mark.parametrize(
    ("ratios", "status"),
    [((0.9, 1.0, 1.01), "confirmed"), ((0.5, 1.0, 1.1), "timed"), ((0.99, 0.99, 0.99), "timed")],
)
def test_a_winner_falls_off_at_no_size(ratios, status):
    races = list(map(Clocked, ratios))
    assert measuring.judge(races, "candidate", False, Trial([]), best=1).status == status


@pytest.mark.parametrize(
    ("sizes", "inputs", "timed"),
    [
        (None, {}, [512, 65, 9, 1]),
        ({"n": 7}, {}, [7]),
        ({"n": (0, 2)}, {}, [2, 1]),
        ({"n": (100, 1 << 40)}, {}, [262144, 19013, 1379, 100]),
        ({"n": (1, 9)}, {"A": np.zeros((5, 64), "float32")}, [5]),
    ],
)
def test_the_sizes_that_are_timed(sizes, inputs, timed):
    workloads = sample_workloads(ROWS, read_hints(ROWS, sizes, ()), inputs)
    assert [each.sizes["n"] for each in workloads] == timed


def test_only_versions_that_are_timed_are_searched():
    # It is deep enough for a single row to need a version of its own.
    deep = T.from_source(ROWS_SOURCE.replace("64", "512"))

    def searched(*sizes):
        space = SearchSpace(deep, tb.Target(SAMPLE_TARGET), Hints(), [{"n": n} for n in sizes])
        return {each.name.split()[0] for each in space.follow(Proposal()).decisions}

    assert (searched(512), searched(1)) == ({"C"}, {"C_v0"})


@pytest.mark.long
def test_a_range_and_a_constant_are_tuned_and_keyed(capsys):
    Path("k.py").write_text(ROWS_SOURCE)
    hints = "--constant B --size n=2:9 --explain"
    assert (
        main(f"tune k.py {hints} --database t.db --seconds 300 --trials 3 -o s.json".split()) == 0
    )
    assert "stored in tiles: B" in capsys.readouterr().err
    assert [error for status, error in rows("status, error") if status != "repeat"] == [""] * 3
    a, b = (np.random.default_rng(1).random(shape, "float32") for shape in ((33, 64), (64, 40)))
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert main(["run", "k.py", "a.npy", "b.npy", "--trace", "s.json", "--constant", "B"]) == 0
    np.testing.assert_allclose(np.load("C.npy"), a @ b, rtol=1e-5)

    execute("UPDATE trials SET status = 'timed' WHERE status = 'confirmed'")
    execute("UPDATE trials SET status = 'confirmed', ratio = 0.5 WHERE id = (SELECT max(id) FROM "
            "trials WHERE status = 'timed' AND program != baseline)")  # fmt: skip

    def explain(**hints):
        return tb.tune(ROWS, seconds=0, database="t.db", **hints).explain()

    found = explain(sizes={"n": (2, 9)}, constants=["B"])
    assert "2.00x the speed of the rules" in found and "register tile" in found
    assert "tuning" not in explain(sizes={"n": (2, 9)})
    assert "tuning" not in explain(sizes={"n": 9}, constants=["B"])


def test_a_slow_function_is_not_run_unscheduled(monkeypatch):
    monkeypatch.setattr(measuring, "_SLOWEST_CHECKED", 0)
    workload = Workload(PRODUCT, {}, {})
    kernel = tb.compile(tb.auto_schedule(PRODUCT, constants=["B"]))
    expected = measuring.compute_expected(workload, kernel, pytest.fail, 1)
    a, b, _ = workload.make_arguments(expected.is_signed)
    np.testing.assert_allclose(expected.outputs["C"], a @ b, atol=1e-4)


def test_an_unscheduled_nest_is_warned_of_once():
    text = "@T.prim_func\ndef f(A: T.Buffer(1 << 20)):\n for i in range(1 << 19):\n  A[i+1] += A[i]"
    with pytest.warns(UserWarning, match="left unscheduled") as caught:
        tb.tune(T.from_source(text), seconds=0)
    assert [each.filename for each in caught] == [__file__]


def test_keys_leave_out_names_and_nothing_else():
    changes = [("* B", "+ B"), ("0.0", "1.0"), ("64", "32"), ("SSR", "SSR")]
    keys = {function_key(T.from_source(SOURCE.replace(*change))) for change in changes}
    assert len(keys) == 4
    assert function_key(RENAMED) == function_key(PRODUCT) in keys


def test_the_tolerance_allows_another_order_and_not_a_lost_term():
    workload = Workload(PRODUCT, {}, {})
    a, b, _ = workload.make_arguments(is_signed=True)
    terms = a[:, :, None] * b
    expected = {"C": terms.cumsum(1)[:, -1]}
    assert not workload.find_difference([a, b, terms[:, ::-1].cumsum(1)[:, -1]], expected)
    halves = a.astype("float16").astype("float32") @ b
    for wrong in (terms[:, 1:].sum(1), halves, expected["C"] * np.nan):
        assert "in the reference" in workload.find_difference([a, b, wrong], expected)


def test_a_wrong_candidate_fails():
    other = T.from_source(SOURCE.replace("* B", "+ B"))
    pickled, threads = pickle.dumps(PRODUCT), tb.get_num_threads()
    bench = worker.Worker()
    workloads = [Workload(PRODUCT, {}, {})]
    bench.load(worker.Job(pickled, pickled, tb.Target(), threads, Hints(), workloads))
    bench.prepare(bench.compute_reference())
    bench.schedule(Proposal())
    bench.build()
    assert bench.measure(best=0).status == "timed"
    bench._kernel = tb.compile(other)
    with pytest.raises(tb.Error, match=r"wrong result: C\[0, 0\]"):
        bench.measure(best=0)


def test_a_crash_and_a_hang_cost_one_trial_each(monkeypatch):
    call, faults = processes._Process.call, iter([0, signal.SIGKILL, signal.SIGSTOP])

    def faulty(self, end, limit, method, *arguments):
        if method == "measure" and (fault := next(faults, 0)):
            self.child.send_signal(fault)
            limit = 0.2
        return call(self, end, limit, method, *arguments)

    monkeypatch.setattr(processes._Process, "call", faulty)
    with ThreadPoolExecutor(1) as executor:
        assert_multiplies(tb.tune(PRODUCT, "cpu", 300, "t.db", executor, trials=4))
    errors = [error for status, error in rows("status, error") if status != "repeat"]
    assert errors == ["", "the worker process died: Killed", "no answer in 0.2 s", ""]
    assert not workers()


def test_an_interrupted_script_is_resumed_by_the_command(capsys):
    # Tests that a shell starts in the background ignore SIGINT, and so would the script.
    head = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    tail = 'import tirbridge as tb\ntb.tune(product, seconds=300, database="t.db")\n'
    Path("k.py").write_text(f"{head}from tirbridge import script as T\n{SOURCE}{tail}")
    with subprocess.Popen([sys.executable, "k.py"], stderr=subprocess.PIPE) as script:
        try:
            wait_until(lambda: has_rows(2))
            children = workers(script.pid)
        finally:
            script.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in script.communicate()[1]
    assert children and not any(each.is_running() for each in children)
    before = rows("program, status")

    words = "tune k.py --database t.db --seconds 300 --trials 2 -o s.json --plot p.svg"
    assert main(words.split()) == 0
    assert "2 new trials" in capsys.readouterr().err
    after = rows("program, status")
    programs = [program for program, status in after if status != "repeat"]
    assert after[: len(before)] == before
    assert len(set(programs)) == len(programs) >= 3
    assert len(set(rows("decisions"))) == len(after)
    assert "product" in ElementTree.parse("p.svg").getroot().itertext()
    tb.Trace.from_json(Path("s.json").read_text()).apply_to_schedule(sch := tb.Schedule(PRODUCT))
    assert_multiplies(sch)
    assert not workers()


@pytest.mark.long
def test_dask_with_a_worker_killed_midway():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # With no dashboard, the scheduler still serves HTTP, by default on every interface.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        executor = client.get_executor()
        with pytest.raises(tb.DeviceError, match="cores, not 9999"):
            tb.tune(PRODUCT, "cpu -num-cores=9999", executor=executor)

        def kill_one():
            wait_until(lambda: has_rows(2))
            (victim := workers()[0]).parent().kill()
            return victim, len(rows("id"))

        with ThreadPoolExecutor(1) as background:
            killing = background.submit(kill_one)
            assert_multiplies(tb.tune(PRODUCT, "cpu", 300, "t.db", executor, trials=6))
        orphan, count = killing.result()
        statuses = [status for (status,) in rows("status") if status != "repeat"]
        assert count < len(statuses) == 6
        assert "failed" not in statuses
        wait_until(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE)
        wait_until(lambda: not workers())


def test_inputs_are_used_and_a_spent_space_ends_the_search():
    with pytest.raises(tb.Error, match="needs inputs"):
        tb.tune(gather, sizes={"n": 3})
    inputs = {"at": np.array([101, 100, 103], "int32")}
    for _ in range(2):
        tb.tune(gather, seconds=1e6, database="t.db", inputs=inputs)
        assert rows("status") == [("timed",)]


def test_the_time_can_run_out_first():
    with pytest.warns(UserWarning, match="time ran out"):
        assert tb.tune(PRODUCT, seconds=0.01).trace == tb.auto_schedule(PRODUCT).trace
    assert not workers()


def test_the_sample_database_gives_its_winner(monkeypatch):
    """It is what a release wrote. Never write it again: add a version."""
    shutil.copy(SAMPLE, "t.db")
    winners = [row for row in rows("ratio, status, trace") if row[1] == "confirmed"]
    sch = tb.tune(PRODUCT, SAMPLE_TARGET, 0, "t.db")
    assert sch.trace == tb.Trace.from_json(min(winners)[2])
    assert_multiplies(sch)
    assert tb.tune(PRODUCT, "cpu", 0, "t.db").trace == tb.auto_schedule(PRODUCT).trace
    with monkeypatch.context() as patch:
        patch.setattr(SearchSpace, "follow", lambda *_: Candidate(tb.Schedule(PRODUCT), [], []))
        replayed = tb.tune(PRODUCT, SAMPLE_TARGET, 0, "t.db")
    assert replayed.trace == sch.trace and "stored trace was replayed" in replayed.explain()
    assert Path("t.db").read_bytes() == SAMPLE.read_bytes()


def test_a_winner_serves_functions_with_other_names():
    target, workload = tb.Target("cpu"), Workload(PRODUCT, {}, {})
    sch, decisions, *_ = SearchSpace(PRODUCT, target, Hints(), [{}]).follow(Proposal((3,)))
    trial = Trial(decisions, "confirmed", function_key(sch.func), json.dumps(sch.trace.as_json()))
    with closing(run.Database("t.db")) as store:
        own = run.Run(PRODUCT, target, tb.get_num_threads(), Hints(), [workload], store)
        trial.rules = run.rules_key()
        store.add(own._key, replace(trial, seconds=1.0, ratio=0.5, baseline=own._baseline))
    both = tb.tune(tb.Module({"a": PRODUCT, "b": RENAMED}), seconds=0, database="t.db")
    assert {function_key(each) for each in both.mod.values()} == {trial.program}
    assert trial.program != own._baseline
    assert_multiplies(both.mod["b"])
    first, second = both.explain().split("function `b`")
    assert decisions[0].options[3].splitlines()[1] in first and "block `Z`" in second
    assert "tuning: measured at 2.00x" in second


def test_trials_under_a_key_that_printed_a_constant_are_found():
    function = tb.parse(f"""
        memref.global "private" constant @W : memref<300xi32> = dense<{list(range(300))}>
        func.func @f(%Y: memref<300xi32>) {{
          %W = memref.get_global @W : memref<300xi32>
          memref.copy %W, %Y : memref<300xi32> to memref<300xi32>
          return
        }}""")["f"]
    steps = json.dumps(tb.Schedule(function).trace.as_json())
    trial = Trial([], "confirmed", "program", steps, 1.0, 0.25, baseline="former")
    given = function, tb.Target("cpu"), 1, Hints(), [Workload(function, {}, {})]
    with closing(run.Database("t.db")) as store:
        key = run.Run(*given, store)._key
        store.add(key._replace(function="862065d17a255c689cdc0b90a7d142d0"), trial)
        assert not store.read(key)
        assert "4.00x" in run.Run(*given, store).best().sch.explain()


@pytest.mark.parametrize("sizes", [{"n": 512}, pytest.param(None, marks=pytest.mark.long)])
def test_a_winner_of_the_release_is_found_for_a_symbolic_size(sizes):
    sch = tb.Schedule(ROWS)
    sch.split(sch.get_loops(sch.get_block("C"))[0], [None, 5])
    steps = json.dumps(sch.trace.as_json())
    target = run.target_key(tb.Target("cpu"), tb.get_num_threads())
    arguments = "[[[512, 64], null], [[64, 40], null], [[512, 40], null]]"
    with closing(run.Database("t.db")) as store:
        trial = Trial([], "confirmed", function_key(sch.func), steps, 1.0, 0.5, baseline="former")
        store.add(run.Key(function_key(ROWS), target, arguments), trial)
    assert tb.tune(ROWS, seconds=0, database="t.db", sizes=sizes).trace == sch.trace


def execute(statement):
    with closing(sqlite3.connect("t.db", isolation_level=None)) as connection:
        connection.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: Path("t.db").write_text("notes"), "not a tuning database"),
        (lambda: execute("PRAGMA application_id = 0"), "not a tuning database"),
        (lambda: execute("PRAGMA user_version = 2"), "version 2, but .* up to 1"),
        (lambda: os.truncate("t.db", 5000), "damaged"),
        (lambda: execute("UPDATE trials SET trace = '{'"), "damaged"),
        (lambda: execute("UPDATE trials SET ratio = 'fast'"), "damaged"),
        (lambda: execute("UPDATE trials SET decisions = '[1]'"), "damaged"),
        (lambda: execute("DROP TABLE trials"), "no such table"),
    ],
)
def test_a_bad_database_is_left_alone(spoil, cause):
    shutil.copyfile(SAMPLE, "t.db")
    spoil()
    before = Path("t.db").read_bytes()
    with pytest.raises(tb.Error, match=cause):
        tb.tune(PRODUCT, SAMPLE_TARGET, 0, "t.db")
    assert (os.listdir(), Path("t.db").read_bytes()) == (["t.db"], before)


def test_writers_share_a_new_database():
    def write(number):
        with closing(run.Database("t.db")) as store:
            for at in range(5):
                store.add(run.Key("f", "t", "a"), Trial([], error=f"{number}{at}"))

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(write, range(3)))
    assert sorted(rows("error")) == [(f"{a}{b}",) for a, b in itertools.product("012", "01234")]


@pytest.mark.parametrize(
    "target", ["gpusim", "cpu -mcpu=nehalem", "cpu -mtriple=aarch64-linux-gnu -mcpu=a64fx"]
)
def test_other_hardware_is_refused(target):
    with pytest.raises(tb.DeviceError, match="cannot time"):
        tb.tune(PRODUCT, target)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seconds": float("nan")}, "at least 0"),
        ({"sizes": {"m": 1}}, "no symbolic size is named 'm'"),
        ({"constants": ["B"]}, "`B` is written"),
        ({"inputs": {"B": np.zeros(5, "float32")}, "sizes": {"n": (1, 4)}}, "from 1 to 4"),
        ({"inputs": {"A": np.zeros(4)}}, "must be float32"),
        ({"inputs": {"A": np.zeros(5, "float32")}}, r"shape \(4,\)"),
        ({"inputs": {"B": np.zeros(5, "float32")}, "sizes": {"n": 4}}, "`n` is 4"),
        ({"plot": "p.txt"}, "must end in"),
        ({"database": "missing/t.db"}, "cannot use"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(tb.Error, match=cause):
        tb.tune(gather, **options)
    assert not os.listdir()


def test_a_plot_without_matplotlib_is_refused_before_tuning(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(tb.Error, match=r"pip install 'tirbridge\[plot\]'"):
        tb.tune(gather, plot="p.svg")
    assert not os.listdir()


def test_the_commands_apply_the_rules_and_keep_their_input(capsys):
    Path("k.py").write_text(SOURCE)
    assert main(["compile", "k.py", "--auto", "--emit", "script"]) == 0
    scheduled = tb.auto_schedule(PRODUCT).mod
    assert capsys.readouterr().out == scheduled.script() != tb.Schedule(PRODUCT).mod.script()
    assert main(["tune", "k.py", "-o", "k.py"]) == 1
    assert "k.py is an input" in capsys.readouterr().err
    assert Path("k.py").read_text() == SOURCE


def test_the_commands_give_hints_to_the_rules(capsys):
    Path("k.py").write_text(ROWS_SOURCE)
    hints = ["--constant", "B", "--size", "n=2:9", "--explain"]
    assert main(["compile", "k.py", "--auto", "--emit", "script", *hints]) == 0
    sch = tb.auto_schedule(ROWS, sizes={"n": (2, 9)}, constants=["B"])
    assert capsys.readouterr() == (sch.mod.script(), sch.explain() + "\n")
    assert main(["bench", "k.py", "--auto", *hints, "--size", "n=3", "--repeat", "1"]) == 0
    assert "n=3: median" in capsys.readouterr().out
    np.save("a.npy", np.ones((2, 64), "float32"))
    np.save("b.npy", np.ones((64, 40), "float32"))
    for words, cause in [
        ("compile k.py --constant B", "needs --auto"),
        ("bench k.py --size n=1:4", "needs --auto"),
        ("compile k.py --auto --size n=4:", "as in n=64 or n=1:512"),
        ("compile k.py --auto --size n=4:2", "(least, most)"),
        ("bench k.py --size n=4 --constant Q", "no parameter is named 'Q'"),
        ("run k.py a.npy b.npy --constant B -o b.npy", "b.npy is an input"),
        ("tune k.py --size n=4,n=1:8", "either a number or a range"),
    ]:
        assert main(words.split()) == 1
        assert cause in capsys.readouterr().err
