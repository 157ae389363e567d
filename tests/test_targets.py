"""Reading a target's cells, and each kind's loss."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression, Ridge

from histonote.cohort import SlideRecord
from histonote.errors import InputError
from histonote.io.tables import column_name, read_table
from histonote.targets import Binary, Classes, Number, Survival, fit_linear, parse_target

NAN = np.nan


def slides(patients=None, **columns):
    rows = [
        dict(zip(columns, cells, strict=True))
        for cells in zip(*(c.split("|") for c in columns.values()), strict=True)
    ]
    return [
        SlideRecord(f"s{n}", patients[n] if patients else f"p{n}", cells=cells, row=n + 2)
        for n, cells in enumerate(rows)
    ]


def read(option, cells):
    rows = slides(x=cells)
    target = parse_target(rows, "table", option)
    return target, target.read(rows, "table")[:, 0].tolist()


@pytest.mark.parametrize(
    ("option", "cells", "kind", "values"),
    [
        ("x", "MUT|WT|mutant|Wild-type||NA", "binary", [1, 0, 1, 0, NAN, NAN]),
        ("X", "Positive|negative|[Not Available]|None", "binary", [1, 0, NAN, NAN]),
        ("x", "1.0|0|1|not tested", "binary", [1, 0, 1, NAN]),
        ("x", "MUT|WT|Not performed|awaited|TBD", "binary", [1, 0, NAN, NAN, NAN]),
        ("x", "+|-|?", "binary", [1, 0, NAN]),
        ("x", "TRUE|False", "binary", [1, 0]),
        ("x:binary", "1|0|-1", "binary", [1, 0, NAN]),
        ("x", "WT|L858R", "binary", [0, 1]),
        ("x", "Amplified|Not amplified", "binary", [1, 0]),
        ("x", "1 - Yes|0 - No", "binary", [1, 0]),
        ("x", "MUT|WT|QNS|Insufficient tissue|failed", "binary", [1, 0, NAN, NAN, NAN]),
        ("x", "adequate|inadequate", "classes", [0, 1]),
        ("x", "12 mm|30mm|8|not evaluable", "number", [12, 30, 8, NAN]),
        ("x:binary=1", "1|2", "binary", [1, 0]),
        ("x:binary=WT", "WT|MUT|mutant", "binary", [1, 0, 0]),
        ("x", "1|2", "classes", [0, 1]),
        ("x", "negative|low|high", "classes", [2, 1, 0]),
        ("x", "none|focal|extensive", "classes", [2, 1, 0]),
        ("x", "Stage II|stage  ii|Stage I", "classes", [1, 1, 0]),
        ("x:classes", "10|2|0|2.0", "classes", [2, 1, 0, 1]),
        ("x:classes=T1a,T2", "T2|T4|t1a", "classes", [1, NAN, 0]),
        ("x", "61|48|75|None", "number", [61, 48, 75, NAN]),
        ("x", "2,5|3|1,25", "number", [2.5, 3, 1.25]),
        ("x", "1,234|850|12", "number", [1234, 850, 12]),
        ("x", "1.450|850|2.000", "number", [1450, 850, 2000]),
        ("x", "1.200,5|2,5|1 300", "number", [1200.5, 2.5, 1300]),
        ("x", "1.125|3|2.250", "number", [1.125, 3, 2.25]),
        ("x", "0|1+|2+", "classes", [0, 1, 2]),
        ("x", "N0|pNX|N1", "classes", [0, NAN, 1]),
        ("x", "0|50|0|50|90|90", "number", [0, 50, 0, 50, 90, 90]),
        ("x", "50%|5 %|0", "number", [50, 5, 0]),
        ("x", "50%|1|12|0.5%", "number", [50, 1, 12, 0.5]),
        ("x", "5%|10%|1%|99%", "number", [5, 10, 1, 99]),
        ("x", "61|48|75|99|99|99", "number", [61, 48, 75, 99, 99, 99]),
        ("x", "-40|-9|12|3", "number", [-40, -9, 12, 3]),
        ("x", "61|48|75|999.01", "number", [61, 48, 75, 999.01]),
    ],
)
def test_cells_as_people_write_them(option, cells, kind, values):
    target, found = read(option, cells)

    assert target.kind == kind
    np.testing.assert_equal(found, values)


def test_columns_keep_the_users_spelling():
    target = parse_target(slides(her2_score="3+|1+|2+"), "table", "HER2 score")

    assert target.outputs == ("HER2 score_1+", "HER2 score_2+", "HER2 score_3+")


def test_another_table_may_use_other_words_for_yes_and_no():
    target, _ = read("x", "MUT|WT")

    assert target.read(slides(x="0|yes"), "table").tolist() == [[0], [1]]


def test_a_patients_value_reaches_their_other_slides():
    rows = slides("aab", x="|2.5|1")

    assert Number(columns=("x",)).read(rows, "table").tolist() == [[2.5], [2.5], [1]]


@pytest.mark.parametrize(
    ("options", "columns", "named"),
    [
        ({"survival": "t,e"}, {"t": "5|-3|7|8", "e": "1|1|1|0"}, "column t .*row 3"),
        ({"survival": "t,e"}, {"t": "5|3|7|8", "e": "1|2|1|2"}, "column e .*rows 3, 5"),
        ({"survival": "t,e"}, {"t": "5|3|7|8", "e": "1|0|0|0"}, "column e .*row 2"),
        ({"survival": "t,e"}, {"t": "5|soon|7|inf", "e": "1|1|1|0"}, "column t .*rows 3, 5"),
        ({"survival": "t,censored"}, {"t": "5|3|7", "censored": "1|1|1"}, "column censored"),
        ({"target": "x"}, {"x": "WT|WT||WT"}, "column x .*rows 2, 3, 5"),
        ({"target": "x"}, {"x": "MUT|mutant|MUT|mutant|MUT|mutant"}, "column x has only one value"),
        ({"target": "x:number"}, {"x": "3|3.0"}, "column x .*rows 2, 3"),
        ({"target": "x:classes"}, {"x": "a|A"}, "column x .*rows 2, 3"),
        ({"target": "x"}, {"x": "||"}, "column x"),
        ({"target": "x"}, {"x": "a|a|a|b|b|b|c|c"}, "column x .*rows 8, 9"),
        ({"target": "x"}, {"x": "Stage II|Stage II|Stage II|Stage IV"}, "'Stage IV' has 1"),
        ({"target": "x"}, {"x": "MUT|MUT|MUT|John Smith"}, "a text of 10 characters has 1"),
        ({"target": "x"}, {"x": "1|1|0|0|0"}, "column x .*rows 2, 3"),
        ({"target": "x"}, {"x": "1|0|1|0", "patients": "abcc"}, "column x .*rows 4, 5"),
        ({"target": "x"}, {"x": "1|2|3|1|2|3"}, "x:classes or x:number"),
        ({"target": "x:binary"}, {"x": "1|2|1|2"}, "x:binary=VALUE"),
        ({"target": "x:binary"}, {"x": "0|1|2|1"}, "column x .*row 4"),
        ({"target": "x"}, {"x": "50|61|>90|72"}, "column x .*row 4"),
        ({"target": "x"}, {"x": "50|61|999|72|9999"}, "column x .*code for unknown.*rows 4, 6"),
        ({"target": "x"}, {"x": "50|61|-99|172"}, "column x .*code for unknown.*row 4"),
        ({"target": "x:number"}, {"x": "0|1|99|3"}, "column x .*code for unknown.*row 4"),
        ({"target": "x"}, {"x": "8%|0.04|20%|1"}, "column x .*fractions.*rows 3, 5"),
        ({"target": "x"}, {"x": "12 mm|3 cm|8 mm|40 mm"}, "column x"),
        ({"target": "y"}, {"x": "1|0"}, "column y"),
        ({"target": "flags"}, {"flags": "1|0"}, "column flags"),
    ],
)
def test_a_faulty_column_is_named_with_its_rows(options, columns, named):
    rows = slides(**columns)

    with pytest.raises(InputError, match=named) as caught:
        parse_target(rows, "table", **options).check(rows, "table")

    assert caught.value.source == "table"


def follow_up(times, events, time="t", event="e"):
    rows = slides(**{column_name(time): times, column_name(event): events})
    return parse_target(rows, "table", survival=f"{time},{event}").read(rows, "table").T.tolist()


REVERSED = [
    "Alive", "is_alive", "Survived", "Survival", "5-year survival", "Living", "Vivant", "NED",
    "Disease free", "Disease free status", "Recurrence-free", "event_free", "EventFree",
    "Event-free survival", "Free of event", "No recurrence", "No distant metastasis",
    "Status (1=alive)", "Status (0=dead; 1=alive)", "Status (alive=1; dead=0)", "Status (0 = dead)",
    "Alive (1=yes; 0=no)", "Died (0=yes; 1=no)", "cens", "OS_cens", "CNSR", "censorship",
]  # fmt: skip


@pytest.mark.parametrize("name", REVERSED)
def test_an_event_whose_name_may_mean_the_opposite_needs_words(name):
    for cells in ("0|1", "no|yes", "0:No|1:Yes"):
        with pytest.raises(InputError, match=r"without the event.*rows 2, 3") as caught:
            follow_up("5|9", cells, event=name)
        assert name in caught.value.cause

    assert follow_up("5|9", "Dead|Alive", event=name) == [[5, 9], [1, 0]]


@pytest.mark.parametrize(
    "name",
    [
        "OS_event", "DFS_STATUS", "vital_status", "Overall Survival Status", "Disease free event",
        "Progression-free survival event", "Disease-free survival status", "Non-cancer death",
        "Recurrence (yes/no)", "Status (0=alive; 1=dead)", "Status (alive=0; dead=1)",
        "Status (0: censored; 1: event)", "Died (0=no; 1=yes)", "Relapse (0=no relapse; 1=relapse)",
    ],
)  # fmt: skip
def test_an_event_under_its_usual_names(name):
    assert follow_up("5|9", "1|0", event=name) == [[5, 9], [1, 0]]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("status", "0:Dead|1:Alive"),
        ("Alive", "0: Dead|1: Alive"),
        ("died", "0:Yes|1:No"),
        ("status", "Expired|Alive at last contact"),
        ("OS_STATUS", "1:DECEASED|0:LIVING"),
        ("Disease free status", "1:Recurred/Progressed|0:DiseaseFree"),
        ("Progression Free Status", "1:PROGRESSION|0:CENSORED"),
        ("Relapse Free Status", "1:Recurred|0:Not Recurred"),
        ("DSS_STATUS", "1:DEAD WITH TUMOR|0:ALIVE OR DEAD TUMOR FREE"),
        ("DSS_STATUS", "1:Died of disease|0:Died of other causes"),
        ("DFS_STATUS", "1:Alive with disease|0:Alive"),
    ],
)
def test_the_word_beside_a_code_decides(name, cells):
    assert follow_up("5|9", cells, event=name) == [[5, 9], [1, 0]]


@pytest.mark.parametrize(
    ("name", "times", "events", "named"),
    [
        ("t", "5|6|7", "0:Dead|1:Recurred|0:Alive", "column e .*contradicts.*row 2"),
        ("t", "5|6|||", "Dead|Dead|Alive|Alive|Alive", "t .*3 of the 3 censored.*rows 4, 5, 6"),
        ("t", "5|6||||", "0|1|1|1|1|1", "t .*4 of the 5 patients with the event"),
        ("t", "5|6|7|8|9", "1|1|||", "e marks 0 patients as censored.*rows 4, 5, 6"),
        ("t", "5|6|||", "1|1|||", "e marks 0 patients as censored.*rows 4, 5, 6"),
        ("t", "5|6|7|8|9", "0|0|NA|NA|NA", "e marks 0 patients as having the event"),
        ("t", "5|" * 15 + "5", "1|" * 11 + "0||||", "e marks 1 patient as censored"),
        ("Date of death", "43100|43870|21000", "1|0|1", "Date of death .*dates.*rows 2, 3, 4"),
        ("Last seen", "20200131|20190704", "1|0", "dates.*rows 2, 3"),
        ("Year of death", "2019|2021", "1|0", "dates.*rows 2, 3"),
        ("days", "310|43870|1200", "1|0|1", "dates.*row 3"),
        ("months", "5|999|70|120", "1|0|1|0", "months .*code for unknown.*row 3"),
        ("days", "5|999|4000|120|9999", "1|0|1|0|0", r"code for unknown.*\(row 6"),
        ("days", "5|7248|120|9999|9999|9999", "1|0|1|0|0|0", "code for unknown.*rows 5, 6, 7"),
    ],
)  # fmt: skip
def test_follow_up_that_would_mislead_is_refused(name, times, events, named):
    with pytest.raises(InputError, match=named):
        follow_up(times, events, time=name)


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("days", [5, 999, 4000, 120]),
        ("days", [5, 999, 800, 120]),
        ("days", [439, 7777, 2564, 900]),
        ("Days from index date", [5, 2000, 8605, 120]),
        ("time", [5, 31000, 18000, 120]),
        ("hours", [50, 43000, 9000, 120]),
    ],
)
def test_long_times_that_are_real(name, times):
    assert follow_up("|".join(map(str, times)), "1|0|1|0", time=name)[0] == times


def test_a_columns_name_may_have_a_comma():
    assert follow_up("5|9", "1|0", time="Follow-up, months") == [[5, 9], [1, 0]]


def test_the_difference_of_two_dates_is_in_days():
    frame = pd.DataFrame({"id": ["a", "b"], "t": pd.to_timedelta([36, 240], unit="h")})

    assert [row.cells["t"] for row in read_table(frame, "id").rows] == ["1.5", "10"]


def test_gaps_in_both_outcomes_leave_those_patients_out():
    times, _ = follow_up("5|6|||||||7|8|9", "1|0|1|0|1|0|1|0|||")

    np.testing.assert_equal(times, [5, 6] + [NAN] * 9)


def test_a_workbooks_percentages_are_on_one_scale_however_they_were_typed(tmp_path):
    book = openpyxl.Workbook()
    for row in [["slide_id", "ki67"], ["a", 0.04], ["b", "8%"], ["c", 50]]:
        book.active.append(row)
    book.active["B2"].number_format = "0%"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", "slide_id")
    rows = slides(ki67="|".join(row.cells["ki67"] for row in table.rows))

    assert Number(columns=("ki67",)).read(rows, "table").ravel().tolist() == [4, 8, 50]


RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(80, 3))
SIGNAL = FEATURES @ [1, -0.5, 0] + RNG.normal(size=80)
TRUTH = {
    Binary(columns=("x",), classes=("0", "1")): (SIGNAL[:, None] > 0) * 1.0,
    Classes(columns=("x",), classes=("a", "b", "c")): np.digitize(SIGNAL[:, None], [-1, 1]) * 1.0,
    Number(columns=("x",)): 60 + 9 * SIGNAL[:, None],
    Survival(columns=("t", "e")): np.column_stack([np.exp(-SIGNAL), RNG.random(80) < 0.7]),
}
BINARY, CLASSES, NUMBER, SURVIVAL = TRUTH


@pytest.mark.parametrize("target", TRUTH, ids=lambda target: target.kind)
def test_each_gradient_is_that_of_its_loss(target):
    rng = np.random.default_rng(1)
    values = TRUTH[target][:12].round()  # with tied times
    scores, weights = rng.normal(size=(12, len(target.outputs))), rng.integers(0, 3, 12) / 2

    numeric = approx_fprime(
        scores.ravel(), lambda x: target.loss(x.reshape(12, -1), values, weights)[0], 1e-6
    )

    assert target.loss(scores, values, weights)[1].ravel() == pytest.approx(numeric, abs=1e-4)


@pytest.mark.parametrize(
    ("target", "peer"),
    [(BINARY, LogisticRegression(C=0.5)), (CLASSES, LogisticRegression(C=0.5)), (NUMBER, Ridge(2))],
)
def test_linear_fits_agree_with_scikit_learn(target, peer):
    slopes, biases = fit_linear(target, FEATURES, TRUTH[target], np.ones(80), 2)

    peer.fit(FEATURES, TRUTH[target][:, 0])
    assert slopes.T.ravel() == pytest.approx(peer.coef_.ravel(), abs=5e-3)
    assert biases == pytest.approx(np.ravel(peer.intercept_), abs=5e-3)


def test_the_cox_fit_agrees_with_lifelines():
    slopes, _ = fit_linear(SURVIVAL, FEATURES, TRUTH[SURVIVAL], np.ones(80), 0)

    table = pd.DataFrame(np.hstack([FEATURES, TRUTH[SURVIVAL]]), columns=list("abcte"))
    assert slopes[:, 0] == pytest.approx(CoxPHFitter().fit(table, "t", "e").params_, abs=1e-3)
