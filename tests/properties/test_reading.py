import gzip

import numpy as np
import pytest

from assay.schemas.limits import Limits
from assay_engine.data.vnnlib.reading import read_property
from assay_engine.data.vnnlib.writing import property_text
from assay_engine.errors import InputError
from assay_engine.job import InputFile
from tests.properties.jobs import asserting, box, declared

UNIT = box((0, 1))


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "p").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_property(InputFile(tmp_path / "p", "p.vnnlib"), Limits())

    return read


@pytest.mark.parametrize(
    ("condition", "meaning"),
    [
        ("(<= Y_0 Y_1)", lambda a, b: a <= b),
        ("(> Y_0 (- 1))", lambda a, b: a > -1),
        ("(< -1 Y_0 Y_1)", lambda a, b: -1 < a < b),
        ("(= Y_0 (* 2 Y_1))", lambda a, b: a == 2 * b),
        ("(not (= Y_0 Y_1))", lambda a, b: a != b),
        ("(>= (+ (* Y_0 0.1) (/ Y_1 5) 1e-1) (- .3 Y_1 -Y_1))", lambda a, b: a + 2 * b + 1 >= 3),
        ("(not (and (<= Y_0 0) (or (< Y_1 1) false)))", lambda a, b: not (a <= 0 and b < 1)),
        ("(=> (> Y_0 0) (>= Y_1 1.))", lambda a, b: a <= 0 or b >= 1),
        ("(and (or (< Y_0 0) (> Y_0 1)) (or (< Y_1 0) (> Y_1 +1)))", lambda a, b: not {a, b} & {0, 1}),
    ],
)
def test_conditions_mean_what_they_say(read, condition, meaning):
    disjuncts = read(asserting(1, 2, UNIT, condition)).disjuncts
    for y in np.mgrid[-2:3, -2:3].reshape(2, -1).T:
        assert any(it.is_met(y.astype(float)) for it in disjuncts) == meaning(*y)
    assert not any(it.is_met(np.full(2, np.nan)) for it in disjuncts)


def test_boxes_are_intersected_and_empty_ones_are_left_out(read):
    choices = "(or (<= (* -2 X_0) -1) (and (= X_0 0.25) (>= Y_0 5)) (> X_0 1))"
    found = read(asserting(1, 1, UNIT, choices, "(or (<= Y_0 0) (>= Y_0 9))"))
    assert (found.low.tolist(), found.high.tolist()) == ([[0.5], [0.25]], [[1], [0.25]])
    assert [(it.box, len(it.conditions)) for it in found.disjuncts] == [(0, 1), (0, 1), (1, 2), (1, 2)]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: text.replace(" ", "\t").encode("cp1252"),
    ],
)
def test_every_way_of_saving_keeps_values_and_lines(read, saved):
    text = (
        "; café (\n(set-logic QF_LRA)\n" + asserting(1, 1, box((-1.5, 2)), "(<= Y_0 0)") + "(check-sat) ; end"
    )
    found = read(saved(text))
    assert (found.low.item(), found.high.item(), found.disjuncts[0].conditions[0].line) == (-1.5, 2, 6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (asserting(1, 1, UNIT, "(<= Y_1 0)"), "line 4: 'Y_1' is neither"),
        (asserting(1, 1, UNIT, "(<= Y_0 nan)"), "line 4: 'nan' is neither"),
        (asserting(1, 1, UNIT, "(<= Y_0 0,5)"), "line 4: '0,5' is neither"),
        (asserting(1, 1, UNIT, "(<= Y_0 1e999)"), "line 4: a number is too large"),
        (asserting(1, 1, UNIT, "(<= (* Y_0 Y_0) 0)"), "line 4: this is not linear"),
        (asserting(1, 1, UNIT, "(<= (/ Y_0 0) 0)"), "line 4: this divides by zero"),
        (asserting(1, 1, UNIT, "(<= (abs Y_0) 0)"), "line 4: 'abs' is not supported"),
        (asserting(1, 1, UNIT, "(and\n\n(<= Y_0))"), "line 6: '<=' is not a supported"),
        (asserting(1, 1, UNIT, "(<= Y_0 0) (<= Y_0 1)"), "line 4: expected"),
        (asserting(1, 1, UNIT, "(<= Y_0 X_0)"), "line 4: an input may only"),
        (asserting(1, 1, UNIT, "(<= Y_0 0"), "line 4: this bracket is never closed"),
        (asserting(1, 1, UNIT, "(<= Y_0 0))"), "line 4: found '\\)'"),
        (asserting(1, 1, UNIT, "(not " * 300), "line 4: brackets are nested"),
        (asserting(1, 1, UNIT, *["(or (< Y_0 0) (> Y_0 1))"] * 30), "line 21: multiplied out"),
        (asserting(1, 1, UNIT, "(< Y_0 Y_0)"), "line 4: this is false"),
        (asserting(1, 1, UNIT), "line 3: no condition on the outputs"),
        (asserting(1, 1, UNIT, "(or (<= Y_0 0) (<= X_0 0.5))"), "line 4: no condition on the outputs"),
        (asserting(1, 1, "(<= X_0 1)", "(<= Y_0 0)"), "line 1: X_0 has no lower bound"),
        (asserting(1, 1, UNIT, "(> X_0 1)", "(<= Y_0 0)"), "line 4: this bound leaves no input"),
        (
            asserting(1, 1, UNIT, "(or (> X_0 2) (< X_0 0))", "(<= Y_0 0)"),
            "line 4: this bound leaves no input",
        ),
        (declared(1, 1) + "(declare-const X_0 Real)", "line 3: X_0 is already declared on line 1"),
        (declared(1, 1) + "(declare-const X_2 Real)", "line 3: X_2 is declared, but X_1 is not"),
        (asserting(1, 1, UNIT, "(<= Y_0 0)") + "(exit)\n(assert (> Y_0 1))", "line 6: this comes after"),
        ("(declare-const X_0 Int)", "line 1: a variable must be Real"),
        ("\n(vnnlib-version <2.0>)", "line 2: this is VNN-LIB 2.0"),
        ("; nothing", "line 1: the property ends without declaring X_0"),
        ("a,b\n1,2", "line 1: found 'a,b'"),
    ],
)
def test_a_refusal_names_its_line(read, text, message):
    with pytest.raises(InputError, match=f"^p.vnnlib, {message}"):
        read(text)


def test_what_is_written_reads_back_exactly(read):
    low = np.array([-1e-30, np.float32(0.1), -0.0, 1e20])
    text = property_text(low, low + 1 / 3, 2, ["(>= Y_0 Y_1)"], ["two\nlines"])
    found = read(text)
    assert (found.low == low).all()
    assert (found.high == low + 1 / 3).all()
    assert f"(>= X_0 -0.{'0' * 29}1)" in text
