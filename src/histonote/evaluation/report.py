"""An evaluation as a self-contained page, and as JSON."""

import json
from collections.abc import Iterator
from pathlib import Path

from histonote.evaluation.baselines import DESCRIPTIONS
from histonote.evaluation.figures import RESAMPLES, pick
from histonote.evaluation.plots import calibration_plot, roc_plot
from histonote.evaluation.results import EvaluateResult
from histonote.files import atomic_text, together
from histonote.pages import render


def page_values(evaluation: EvaluateResult) -> dict[str, object]:
    """What `evaluation_body.html` needs, for any page that includes it."""
    truth, predictors = evaluation._truth, evaluation._predictors
    model = predictors["model"]
    # A child is a probability only given its parent, and only where some such slides lack it.
    calibrated = truth.rankings(model) | truth.presence(model)
    plots = {
        "roc": roc_plot({name: truth.rankings(each) for name, each in predictors.items()}),
        "within": roc_plot({name: truth.predominance(each) for name, each in predictors.items()}),
        "calibration": calibration_plot(calibrated),
    }
    return {
        "evaluation": evaluation,
        "evaluation_plots": plots,
        "parents": truth.parents,
        "baseline_descriptions": DESCRIPTIONS,
        "resamples": RESAMPLES,
        "pick": pick,
    }


def as_html(evaluation: EvaluateResult) -> Iterator[str]:
    return render("evaluation.html", **page_values(evaluation))


def as_json(evaluation: EvaluateResult) -> Iterator[str]:
    yield json.dumps(evaluation.as_json(), indent=2) + "\n"


FORMATS = {"html": as_html, "json": as_json}


def report_files(output: Path) -> dict[str, Path]:
    """By format: the file that `output` names, or both files in that folder."""
    if (form := output.suffix.lower().removeprefix(".")) in FORMATS:
        return {form: output}
    return {form: output / f"evaluation.{form}" for form in FORMATS}


def write_report(evaluation: EvaluateResult, output: Path) -> None:
    with together():
        for form, path in report_files(output).items():
            with atomic_text(path) as file:
                file.writelines(FORMATS[form](evaluation))
