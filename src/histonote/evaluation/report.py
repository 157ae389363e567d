"""An evaluation as files: a self-contained page, JSON, a table, and the pieces of a manuscript."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from histonote.errors import InputError, counted
from histonote.evaluation import tables
from histonote.evaluation.baselines import DESCRIPTIONS
from histonote.evaluation.result import COLUMNS, EvaluateResult
from histonote.io.pages import PAGE_START, render
from histonote.io.storage import (
    atomic_path,
    atomic_text,
    check_replaceable,
    prepare_folder,
    read_bytes,
    together,
)
from histonote.io.tables import table_lines

MANUSCRIPT_FOLDER = "manuscript"
_CONTENTS_FILE, _CONTENTS_START = "contents.txt", "histonote evaluate wrote, and will replace:"


def draw(evaluation: EvaluateResult, *forms: str) -> dict[str, bytes]:
    """Every plot in each of `forms`, by file name."""
    from histonote.evaluation import plots  # matplotlib is slow to load

    figures = ((name, make()) for name, make in plots.available(evaluation).items())
    return {
        f"{name}.{form}": plots.as_bytes(figure, form) for name, figure in figures for form in forms
    }


def page_values(
    evaluation: EvaluateResult, drawn: Mapping[str, bytes] | None = None
) -> dict[str, object]:
    """What `evaluation_verdict.html` and `evaluation_body.html` need, in any page."""
    images = {
        name.removesuffix(".svg"): "data:image/svg+xml;base64," + base64.b64encode(image).decode()
        for name, image in (drawn or draw(evaluation, "svg")).items()
        if name.endswith(".svg")
    }
    return {
        "evaluation": evaluation,
        "evaluation_plots": images,
        "baseline_descriptions": DESCRIPTIONS,
        "tables": tables,
        "counted": counted,
    }


def as_html(evaluation: EvaluateResult, drawn: Mapping[str, bytes] | None = None) -> Iterator[str]:
    return render("evaluation.html", **page_values(evaluation, drawn))


def as_json(evaluation: EvaluateResult) -> Iterator[str]:
    yield json.dumps(evaluation.as_json(), indent=2) + "\n"


def as_csv(evaluation: EvaluateResult) -> Iterator[str]:
    return table_lines(COLUMNS, evaluation.rows())


class Format(NamedTuple):
    lines: Callable[[EvaluateResult], Iterator[str]]
    start: str
    """A regular expression for how such a file begins, which tells ours from a user's own."""


FORMATS = {
    "html": Format(as_html, PAGE_START),
    "json": Format(as_json, r'\{\s+"format_version": \d+,\s+"subset_accuracy"'),
    "csv": Format(as_csv, "\ufeff?" + ",".join(COLUMNS)),
}


def report_files(output: Path) -> dict[str, Path]:
    """By format: the one file that `output` names, or all of them in that folder."""
    if (form := output.suffix.lower().removeprefix(".")) in FORMATS:
        return {form: output}
    return {form: output / f"evaluation.{form}" for form in FORMATS}


def check_output(output: Path) -> None:
    """Refuse, before any work, to replace a file that `evaluate` did not write."""
    for form, path in report_files(output).items():
        check_replaceable(path, FORMATS[form].start)
    check_replaceable(output / MANUSCRIPT_FOLDER / _CONTENTS_FILE, _CONTENTS_START)


def write_report(evaluation: EvaluateResult, output: Path) -> None:
    """Write one file, or a folder with all of them and the pieces of a manuscript."""
    files = report_files(output)
    lines = {form: FORMATS[form].lines for form in files}
    with together():
        if output not in files.values():
            prepare_folder(output)
            drawn = draw(evaluation, "svg", "pdf")
            write_manuscript(evaluation, output / MANUSCRIPT_FOLDER, drawn)
            lines["html"] = lambda evaluation: as_html(evaluation, drawn)
        for form, path in files.items():
            with atomic_text(path) as file:
                file.writelines(lines[form](evaluation))


def write_manuscript(evaluation: EvaluateResult, folder: Path, drawn: Mapping[str, bytes]) -> None:
    """Write the plots, the tables and the methods. They replace those of an earlier evaluation."""
    texts = {
        f"{name}.csv": "".join(table_lines(header, rows))
        for name, (header, *rows) in _manuscript_tables(evaluation)
    } | {"methods.txt": evaluation.methods + "\n"}
    pieces = {**drawn, **{name: text.encode(errors="replace") for name, text in texts.items()}}
    files = {re.sub(r"[^\w.]+", "_", name).lstrip("."): piece for name, piece in pieces.items()}

    contents = folder / _CONTENTS_FILE
    earlier = (
        read_bytes(contents).decode(errors="replace").splitlines() if contents.is_file() else []
    )
    present = {path.name for path in folder.glob("*") if path.is_file()}
    if foreign := sorted(present.intersection(files).difference(earlier)):
        cause = "exists, and is not an earlier output of this command"
        raise InputError(folder / foreign[0], cause, "choose another folder, or remove the file")
    prepare_folder(folder)
    files[_CONTENTS_FILE] = "\n".join([_CONTENTS_START, *sorted(files), ""]).encode()
    for name, piece in files.items():
        with atomic_path(folder / name) as temporary:
            temporary.write_bytes(piece)
    for name in present.intersection(earlier).difference(files):
        (folder / name).unlink(missing_ok=True)


def _manuscript_tables(evaluation: EvaluateResult) -> Iterator[tuple[str, tables.Rows]]:
    unit = evaluation.unit
    for outcome in evaluation.outcomes:
        name = outcome.name
        yield f"{name}_by_{unit}", tables.predictor_table(outcome, outcome.by_patient)
        if outcome.by_slide.slides > outcome.by_slide.patients:
            yield f"{name}_by_slide", tables.predictor_table(outcome, outcome.by_slide)
        for grouping in outcome.groups:
            yield f"{name}_by_{grouping}", tables.group_table(outcome, grouping, unit)
        if outcome.differences:
            yield f"{name}_comparisons", tables.difference_table(outcome)
        if outcome.confusion:
            yield f"{name}_confusion", tables.confusion_table(outcome)
    steps = [
        [step.step, str(step.patients) if evaluation.patients_named else "", str(step.slides)]
        for step in evaluation.flow
    ]
    yield "flow", [["Step", "Patients", "Slides"], *steps]
