"""Each guide's examples, run from top to bottom in a folder with the files that they name."""

import doctest
import inspect
import json
import shutil

import openpyxl
import pytest
import uvicorn
from docs.manual import GUIDES, blocks, command_lines
from encoder_inputs import write_tiny_bert
from inputs import PINK, PURPLE, paint, save_rows, write_slide
from regions.tissue import write_annotations

import histonote

NOTE = "Medications:\naspirin\n\nPhysical Exam:\nLungs: clear\n\nChest X-ray:\nno change"
REPORTS = ("DIAGNOSIS: squamous cell carcinoma.", "DIAGNOSIS: adenocarcinoma, solid predominant.")
# These need the hub, a cluster or the first paper's sheets, and have tests of their own.
NOT_RUN = {"fetch", "--scheduler", "--paper"}
PRINTED = {
    "README.md": "1 EXAM\n2 Lungs\n1 PLAN\n",
    "notes.md": "physical_exam ['Lungs']\nplan []\n[('physical_exam', '29545-1'), ",
}


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    (folder / "slides").mkdir()
    cohort, reports = [], []
    for number in range(12):
        name, luad = f"S-{number:02}", number % 2
        tiles = [[PINK, PURPLE if luad else PINK], [PINK, PINK]]
        write_slide(folder / f"slides/{name}.tif", paint(tiles))
        reports.append({"id": name, "text": REPORTS[luad]})
        split = "test" if number < 4 else "train"
        ids = {"slide_id": name, "patient_id": f"P-{number:02}", "split": split}
        cohort.append(ids | {"luad": luad, "lusc": 1 - luad})
    notes = [{"id": f"n{number}", "text": NOTE} for number in range(3)]
    for name, rows in {"notes": notes, "reports": reports}.items():
        save_rows(folder / f"{name}.csv", rows)
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name in ("cohort", "registry", "blind-labels"):
        save_rows(folder / f"{name}.csv", cohort)
    clinical = [
        {"patient_id": f"P-{n:02}", "EGFR": ("WT", "MUT")[n % 2], "grade": n % 3 + 1}
        | {"age": 50 + 2 * n, "sex": "FM"[n // 2 % 2], "months": 60 - 4 * n, "died": int(n % 4 > 0)}
        for n in range(12)
    ]
    save_rows(
        folder / "clinical.csv", [{"slide_id": f"S-{n:02}"} | row for n, row in enumerate(clinical)]
    )
    for name in ("S-01", "S-03"):
        marks = [("stroma", 0, 0, 224, 448), ("tumour", 224, 0, 448, 224)]
        write_annotations(folder / f"annotations/{name}.geojson", marks)
    (folder / "bert").mkdir()
    write_tiny_bert(folder / "bert")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Slide ID", "Acinar"])
    workbook.active.append(["S-01", "no"])
    workbook.save(folder / "pathologist.xlsx")
    return folder


@pytest.fixture
def in_users_folder(users_files, tmp_path, monkeypatch, colour_encoder, without_plots):
    if not (users_files / "predictions").exists():  # made once, by the first test that gets here
        monkeypatch.chdir(users_files)
        histonote.extract("slides", "bags")
        histonote.train("cohort.csv", "bags", "model")
        histonote.predict("model", "bags", "predictions")
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "work"))
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: None)


@pytest.mark.usefixtures("in_users_folder")
@pytest.mark.parametrize("page", [*filter(command_lines, GUIDES)], ids=lambda page: page.name)
def test_the_commands_succeed(page, run, tmp_path):
    if page.name == "review.md":
        histonote.run("results", slides="slides", reports="reports.csv")

    for words in filter(NOT_RUN.isdisjoint, command_lines(page)):
        if words[:2] == ["tagger", "train"]:
            words += ["--encoder", write_tiny_bert(tmp_path), "--max-steps", 2]
        result = run(*words)

        assert result.exit_code == 0, (words, result.stderr)


@pytest.mark.usefixtures("in_users_folder")
@pytest.mark.parametrize(
    "page",
    [page for page in GUIDES if blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_the_programs_run_and_print_what_they_say(page, capsys):
    for code in blocks(page, "python"):
        exec(code, {"histonote": histonote})

    assert capsys.readouterr().out.startswith(PRINTED.get(page.name, ""))


FUNCTIONS = [name for name in histonote.__all__ if inspect.isfunction(getattr(histonote, name))]


@pytest.mark.usefixtures("in_users_folder")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_example_in_a_public_functions_docstring_holds(name):
    function = getattr(histonote, name)
    names = {"histonote": histonote, name: function}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(function), names, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)

    assert example.examples
    if name != "demo":  # which is slow, and has its own test
        assert runner.run(example).failed == 0
