"""Stored programs: every released sample still opens, and bad text gets an error, not a crash."""

import pickle

import numpy as np
import pytest

import tirbridge as tb
from support.paths import SAMPLES
from support.running import assert_round_trips, assert_same, run_both
from tirbridge import script as T
from tirbridge.ir.modules import FORMAT_VERSION

CURRENT = SAMPLES / f"v{FORMAT_VERSION}"
TEXT = (CURRENT / "program.mlir").read_text()


def read(path):
    return T.from_source(path.read_text()) if path.suffix == ".py" else tb.parse(path.read_bytes())


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("suffix", ["py", "mlir", "generic.mlir", "mlirbc"])
def test_a_sample_opens_whole(version, suffix):
    """Samples are what a release wrote. Never write them again: add a version."""
    module = read(SAMPLES / f"v{version}" / f"program.{suffix}")
    a = np.arange(200, 230, dtype="uint8").reshape(3, 10)
    for _, _, b in run_both(module["scaled_sums"], a, 0.5, np.zeros(3, "float32")):
        assert_same(b, (a // 3 + a % 5).sum(1) * 0.5)
    b = np.zeros((2, 3), "int32")
    tb.interpret(module)["threads"](b)
    assert_same(b.ravel(), np.arange(-4, 2) // 2)
    text = assert_round_trips(module)
    for kept in ("'hint': [1, 2.5, 'x']", "'origin'", "'stage'", "(0, 8, 1)", "for lane in", "S[1"):
        assert kept.replace("'", '"') in text


@pytest.mark.parametrize("store", [str, tb.Module.bytecode])
def test_what_is_written_today_has_a_version_and_reads_back(store):
    module = read(CURRENT / "program.py")
    again = tb.parse(store(module))
    assert tb.structural_equal(again, module)
    assert str(again) == str(module)
    assert f"tir.version = {FORMAT_VERSION}" in str(module)


def test_programs_pickle():
    module = tb.parse(TEXT)
    assert tb.structural_equal(pickle.loads(pickle.dumps(module)), module)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("  ", "\t").rstrip(),
        '// Größe: "((((\n' + TEXT,
        "".join(TEXT.strip().splitlines(True)[1:-1]),
    ],
    ids=["mark", "windows", "tabs", "comment", "no module"],
)
def test_untidy_text_reads_as_clean_text(text):
    assert tb.structural_equal(tb.parse(text), tb.parse(TEXT))


def test_a_later_version_is_named_as_the_cause():
    later = TEXT.replace(f"version = {FORMAT_VERSION}", "version = 99").replace(
        "tir.for", "tir.new"
    )
    with pytest.raises(tb.ScriptError, match=f"version 99, .* up to version {FORMAT_VERSION}"):
        tb.parse(later)


@pytest.mark.parametrize("step", [251, pytest.param(37, marks=pytest.mark.long)])
def test_a_file_that_was_cut_short(step):
    data = (CURRENT / "program.mlirbc").read_bytes()
    for stored in (data, TEXT.strip()):
        for length in range(7, len(stored), step):
            with pytest.raises(tb.ScriptError, match=r"^cut\.mlir"):
                tb.parse(stored[:length], filename="cut.mlir")


def function(body, parameters="", name="f"):
    return f"func.func @{name}({parameters}) {{\n{body}\nreturn\n}}"


def aliases(count, value):
    return "#a0 = [1]\n" + "".join(f"#a{n + 1} = {value.format(n)}\n" for n in range(count))


BAD_TEXTS = [
    (function("%x = arith.addi %y, %y : i32"), ":2: use of undeclared SSA value"),
    (function("tir.init {}"), ":2: 'tir.init' op expects parent"),
    (function("cf.br ^next\n^next:"), ":1: the body of `f` must be one block"),
    ("%x = arith.constant 0 : i32\n" + function(""), ":1: `arith.constant` must be inside"),
    ("func.func private @f()", " has no public `func.func`"),
    (function("", name='"a\\00b"'), ":1: .* cannot be the name of a function"),
    (function('tir.block "\\FF" {}'), ":2: this string is not UTF-8"),
    (function("\xa0tir.init {}"), r":2: the character U\+00A0"),
    (function("").encode("utf-16"), ":1: this is not UTF-8 text"),
    (function('tir.block "b" {\n' * 5000 + "}" * 5000), ":129: .* nested more than"),
    (aliases(50_000, "[#a{0}]"), ":129: .* nested more than"),
    (aliases(60, "[#a{0}, #a{0}]"), r":\d+: `#a\d+` is too large"),
    ("#m = affine_map<(d0) -> (" + "- " * 200_000 + "d0)>", ":1: .* more than 500 operators"),
]


@pytest.mark.parametrize(("text", "cause"), BAD_TEXTS, ids=range(len(BAD_TEXTS)))
def test_bad_text(text, cause):
    with pytest.raises(tb.ScriptError, match=rf"^bad\.mlir{cause}") as caught:
        tb.parse(text, filename="bad.mlir")
    assert len(str(caught.value)) < 600


def test_escapes_that_spell_text_are_kept():
    module = tb.parse(function('tir.block "\\C3\\A9\\\\FF\\"" {}'))
    assert "'é\\\\FF\"'" in assert_round_trips(module)


def doubling(count):
    steps = "".join(f"%v{n + 1} = arith.maxsi %v{n}, %v{n} : index\n" for n in range(count))
    return function(
        f"{steps}tir.match_shape %A[%v{count}] : memref<?xf32>", "%A: memref<?xf32>, %v0: index"
    )


def test_a_size_whose_tree_is_huge():
    module = tb.parse(doubling(100))
    with pytest.raises(ValueError, match=r"\(4,\) in this call"):
        tb.interpret(module)(np.zeros(3, "float32"), 4)
    with pytest.raises(tb.ScriptError, match="more than 200 terms"):
        module.script()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (function(f"%x = arith.constant {2**100} : i128"), "cannot run this `arith.constant`"),
        (function("func.call @f() : () -> ()"), "nested too deeply"),
        (function("", "%A: memref<8xf32, affine_map<(d0) -> (d0 * 2)>>"), "cannot pass `arg0`"),
        ("func.func @f(%x: f32) -> f32 { return %x : f32 }", "returns a value"),
    ],
)
def test_valid_text_that_cannot_be_interpreted(text, cause):
    with pytest.raises(tb.SimulationError, match=rf":\d: .*{cause}"):
        tb.interpret(tb.parse(text))()
