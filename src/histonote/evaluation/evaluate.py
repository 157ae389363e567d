"""`evaluate`: join predictions to a cohort and score them."""

import dataclasses
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from histonote.cohort import Cohort, SlideRecord, read_cohort
from histonote.errors import Failures, InputError
from histonote.evaluation import figures
from histonote.evaluation.baselines import trivial_predictors
from histonote.evaluation.bootstrap import draw_patients
from histonote.evaluation.findings import no_negatives
from histonote.evaluation.methods import describe
from histonote.evaluation.outcomes import column_outcomes, scheme_outcomes
from histonote.evaluation.provenance import Provenance, read_provenance
from histonote.evaluation.report import check_output, write_report
from histonote.evaluation.result import EvaluateResult, FlowStep
from histonote.evaluation.selection import Selection, select
from histonote.evaluation.study import Study, numbered, score_outcomes
from histonote.evaluation.truth import Predictor, Truth, read_selected
from histonote.evaluation.verdict import judge
from histonote.io.columns import find_column, read_with_ids, split_columns
from histonote.io.ids import patient_key
from histonote.io.storage import PathLike, as_path, as_private_as
from histonote.io.tables import (
    Table,
    TableLike,
    column_name,
    id_key,
    read_table,
    table_name,
)
from histonote.predictions import (
    OUT_OF_FOLD_FILE,
    PATIENTS_FILE,
    PREDICTIONS_FILE,
    Prediction,
    read_predictions,
    read_ranks_only,
    read_repeats,
)
from histonote.scheme import Scheme, load_scheme
from histonote.targets import Labels, Survival, Target, parse_target


def evaluate(
    predictions: TableLike,
    cohort: TableLike,
    output: PathLike | None = None,
    *,
    split: str | None = None,
    model: PathLike | None = None,
    from_reports: bool = False,
    scheme: PathLike | None = None,
    labels: str | Sequence[str] | None = None,
    target: str | None = None,
    survival: str | None = None,
    clinical: str | Sequence[str] | None = None,
    against: TableLike | None = None,
    columns: Mapping[str, str] | None = None,
) -> EvaluateResult:
    """Score predictions against a cohort's known labels, and say whether the model is of use.

    Patients whom the model is known to have been trained on are left out.

    Args:
        predictions: A `predictions.csv` or the folder that holds it; or a model's folder, for its
            out-of-fold predictions.
        cohort: The table of true labels, by slide or by patient.
        output: An `.html`, `.json` or `.csv` file; or a folder for all three, and for a
            manuscript's tables, figures and methods.
        split: The rows to score, or "all". By default the `test` rows if any of them has a
            prediction, and otherwise all.
        model: The model's folder, which tells its target and who was trained on. By default the
            `predictions.json` beside the predictions does.
        from_reports: The labels were read from reports: call the figures agreement with them.
        scheme: A TOML file of labels. By default the model's, or else the lung scheme.
        labels: Only these labels or tasks.
        target: The column with the true values, as for `train`. By default the model's.
        survival: The columns "TIME,EVENT". By default the model's.
        clinical: Columns to compare the model with, such as "age,sex,stage".
        against: A second model's predictions, to test against the first on the same patients.
        columns: The cohort's own names for its columns, such as {"patient_id": "Study no"}.

    Returns:
        The verdict and the figures, with `to_frame()` and `plot()`.

    >>> result = histonote.evaluate("predictions", "cohort.csv")
    >>> result.split, result.slides, result.verdict.level
    ('test', 4, 'too few')
    """
    if output is not None:
        check_output(as_path(output))
    failures, source = Failures(), _table_in(predictions)
    known = _provenance(source, model)
    answers = read_table(source, "slide_id")
    slide_ids = dict.fromkeys(known.trained_slides or (), "") | {
        id_key(row.cells["slide_id"]): row.cells.get("patient_id", "")
        for row in answers.rows
        if row.cells["slide_id"]
    }
    loaded = _scheme(scheme, known)
    if not (target or survival or labels or known.target):
        target = _target_in(answers, loaded)
    if target or survival or not (labels or isinstance(known.target, Labels | None)):
        table = read_cohort(
            cohort, loaded, failures, slide_ids=slide_ids, labelled=False, columns=columns
        )
        table, wanted = _column_target(table, known.target, target, survival)
    else:
        table, loaded = read_selected(cohort, loaded, labels, failures, slide_ids, columns)
        wanted = Labels(columns=table.labels)

    def read(predicted: Table) -> list[Prediction]:
        if not (rows := read_predictions(predicted, wanted, failures)):
            raise InputError(predicted.place, "holds no usable prediction", "run predict again")
        return rows

    rows, rival = read(answers), None if against is None else _table_in(against)
    if isinstance(wanted, Survival) and wanted.call_columns[0] not in answers.columns:
        rows = [dataclasses.replace(each, calls={}) for each in rows]  # the median will divide them
    second = None
    if rival is not None:
        second = read(read_table(rival, "slide_id")), _provenance(rival, None)
    result = score_predictions(
        rows,
        table,
        known.model_copy(update={"scheme": loaded, "target": wanted}),
        split=split,
        from_reports=from_reports,
        ranks_only=read_ranks_only(answers),
        clinical=clinical,
        against=second,
        repeats=read_repeats(Path(table_name(source)), wanted, failures),
    )
    flow = result.flow
    if not table.slides[0].cells.keys() & {"slide_id", "report_id"}:
        own = {column_name(ours): column_name(theirs) for ours, theirs in (columns or {}).items()}
        flow = _with_patients_without_slides(flow, read_with_ids(cohort, own, slide_ids))
    result = dataclasses.replace(result, flow=flow, failures=failures.distinct())
    if output is not None:
        with as_private_as([source, cohort, rival]):
            write_report(result, as_path(output))
    return result


def score_predictions(
    predictions: Sequence[Prediction],
    cohort: Cohort,
    provenance: Provenance,
    *,
    split: str | None = None,
    from_reports: bool = False,
    ranks_only: Collection[str] = (),
    clinical: str | Sequence[str] | None = None,
    against: tuple[Sequence[Prediction], Provenance] | None = None,
    repeats: Sequence[Sequence[Prediction]] = (),
) -> EvaluateResult:
    """`evaluate`, for predictions and a cohort that are already loaded. Nothing is written.

    Args:
        provenance: Gives the scheme or the target, and whom the model was trained on.
        ranks_only: The labels whose scores are not calibrated.
        against: A second model's predictions, and what is known of it.
        repeats: The predictions of each repeat of cross-validation.
    """
    given = [(predictions, provenance), *([against] if against else [])]
    models = [({each.slide_id: each for each in rows}, known) for rows, known in given]
    predicted = models[0][0]
    cohort = _with_patients(
        cohort.named_as({*predicted, *(provenance.trained_slides or ())}), predicted
    )
    target, scheme = provenance.target, provenance.scheme or load_scheme()
    if target is None or isinstance(target, Labels):
        shared = (name for name in cohort.labels if all(name in p[0].scores for p, _ in given))
        target = Labels(columns=tuple(shared))
    columns = clinical_columns(clinical, cohort, target)
    values = {
        slide.slide_id: row
        for slide, row in zip(cohort.slides, target.read(cohort.slides, cohort.path), strict=True)
        if not np.isnan(row).all()
    }
    chosen = select(cohort, values, models, split)
    scored = [predicted[slide.slide_id] for slide in chosen.slides]
    slides = _with_training_slides(chosen.slides, cohort, values)
    is_scored = np.arange(len(slides)) < len(scored)

    # Numbered in the order of their keys, so that the order of the table changes no interval.
    patient_index = numbered(
        [*sorted({slide.patient for slide in chosen.slides}), *(each.patient for each in slides)]
    )[-len(slides) :]
    truth: Truth | None = None
    if isinstance(target, Labels):
        truth = Truth.of(slides, target.columns, scheme)
        questions = list(scheme_outcomes(truth, is_scored, ranks_only))
    else:
        known_values = np.array([values[slide.slide_id] for slide in slides])
        questions = column_outcomes(target, known_values, is_scored)
        if target.gives_probabilities:
            truth = Truth.of_classes(target.outputs, known_values[:, 0])
    by_slide = [{each.slide_id: each for each in repeat} for repeat in repeats]
    complete = [rows for rows in by_slide if all(each.slide_id in rows for each in scored)]
    study = Study(
        slides,
        patient_index,
        scored,
        against=[models[1][0][each.slide_id] for each in scored] if against else [],
        repeats=[[rows[each.slide_id] for each in scored] for rows in complete],
        clinical=columns,
        external=_is_external(chosen.slides, scored, provenance),
        draws=draw_patients(chosen.flow[-1].patients),
    )
    outcomes = score_outcomes(questions, study)

    named = all(slide.names_patient for slide in chosen.slides)
    unit, transfer = "patient" if named else "case", provenance.transfer
    result = EvaluateResult(
        verdict=judge(
            outcomes,
            unit=unit,
            clinical=columns,
            cautions=list(_cautions(chosen, provenance, from_reports)),
            shifted=bool(transfer and transfer.verdict == "shifted"),
            external=study.external,
        ),
        outcomes=outcomes,
        split=chosen.split,
        slides=len(scored),
        patients=chosen.flow[-1].patients,
        patients_named=named,
        flow=chosen.flow,
        methods=describe(outcomes, chosen, study, provenance, unit, from_reports),
        figures=figures.NO_FIGURES,
        baselines={},
        sites=(),
        sources=(),
        mistakes=(),
        ranks_only=tuple(name for name in target.outputs if name in ranks_only),
        from_reports=from_reports,
        clinical=columns,
        transfer=transfer.verdict if transfer else "",
        flagged=tuple(each.slide_id for each in scored if each.flags),
        out_of_fold=sum(each.out_of_fold for each in scored),
        trained_on=chosen.trained_on,
        without_prediction=chosen.without_prediction,
        without_labels=chosen.without_labels,
        not_in_cohort=tuple(sorted(predicted.keys() - {each.slide_id for each in cohort.slides})),
        warnings=chosen.warnings,
        caveats=(),
    )
    return result if truth is None else _with_label_figures(result, truth, study)


def _with_label_figures(result: EvaluateResult, truth: Truth, study: Study) -> EvaluateResult:
    """Add the figures by slide and the worst mistakes, and for a scheme its trivial predictors."""
    slides, draws = study.slides[: result.slides], study.draws
    truth = dataclasses.replace(truth, patient_index=study.patient_index)
    truth = truth.take(np.arange(result.slides))
    model = Predictor.of(study.predictions, truth)
    result = dataclasses.replace(
        result,
        figures=figures.measure(truth, model, draws),
        mistakes=figures.worst_mistakes(slides, study.predictions, truth, model, result.ranks_only),
    )
    if not truth.implied:
        return result
    trivial = trivial_predictors(truth, slides)
    return dataclasses.replace(
        result,
        baselines={name: figures.measure(truth, each) for name, each in trivial.items()},
        sites=figures.by_group([each.site for each in slides], truth, model, trivial, draws),
        sources=figures.by_group([each.source for each in slides], truth, model, trivial, draws),
        caveats=tuple(finding.message for finding in no_negatives(truth)),
    )


def _table_in(source: TableLike) -> TableLike:
    if not isinstance(source, str | os.PathLike):
        return source
    if not (path := as_path(source)).is_dir():
        by_slide = path.with_name(PREDICTIONS_FILE)  # the patients' scores are made from these
        return by_slide if path.name == PATIENTS_FILE and by_slide.is_file() else source
    for name in (PREDICTIONS_FILE, OUT_OF_FOLD_FILE):
        if (path := Path(source, name)).exists():
            return path
    raise InputError(
        Path(source), f"has no {PREDICTIONS_FILE}", "give the folder that predict wrote"
    )


def _provenance(source: TableLike, model: PathLike | None) -> Provenance:
    return read_provenance(Path(table_name(source)), None if model is None else as_path(model))


def _scheme(source: PathLike | None, provenance: Provenance) -> Scheme:
    """The scheme that was asked for, or else the model's.

    A model's copy lacks the terms for reports, so the default is used where it has the same labels.
    """
    loaded, stored = load_scheme(source), provenance.scheme
    return stored if source is None and stored and stored != loaded else loaded


def _target_in(answers: Table, scheme: Scheme) -> str | None:
    """Infer the target from another tool's column names. None if they are a scheme's labels."""
    names = answers.columns
    if scheme.labels.keys() & names:
        return None
    found = [name.removesuffix("_call") for name in names if name.endswith("_call")]
    found = [f"{name}:{'binary' if name in names else 'classes'}" for name in found]
    found = found or [f"{name}:number" for name in names if f"linear_{name}" in names]
    if len(found) != 1 or "risk" in names:
        remedy = "give --target, --survival, --labels, --scheme or --model"
        raise InputError(answers.place, "does not say what it predicts", remedy)
    return found[0]


def _column_target(
    cohort: Cohort, own: Target | None, target: str | None, survival: str | None
) -> tuple[Cohort, Target]:
    """The model's `own` target, which the user may point at other columns, or another tool's."""
    if own is None or isinstance(own, Labels):
        return cohort, parse_target(cohort.slides, cohort.path, target, survival)
    if not target and not survival:
        return cohort, own
    if bool(survival) != isinstance(own, Survival):
        option = "--survival" if survival else "--target"
        raise InputError(option, f"the model predicts {own.name}", "leave that option out")
    if survival:
        columns = parse_target(cohort.slides, cohort.path, target, survival).columns
        return cohort, own.model_copy(update={"columns": columns})
    # The predictions keep the model's name for the column, so the table's cells take that name.
    name, header = str(target), cohort.slides[0].cells if cohort.slides else {}
    name = name if column_name(name) in header else name.partition(":")[0]
    theirs = find_column(name, header, cohort.path)
    slides = (
        dataclasses.replace(each, cells={**each.cells, column_name(own.name): each.cells[theirs]})
        for each in cohort.slides
    )
    return dataclasses.replace(cohort, slides=tuple(slides)), own


def clinical_columns(
    clinical: str | Sequence[str] | None, cohort: Cohort, target: Target
) -> tuple[str, ...]:
    """Return the table's names for the clinical columns. Raises if one cannot be used."""
    text = clinical if isinstance(clinical, str) else ",".join(clinical or ())
    header = cohort.slides[0].cells if cohort.slides else {}
    names = {find_column(name, header, cohort.path): name for name in split_columns(text, header)}
    for key, name in names.items():
        if key in map(column_name, target.columns):
            raise InputError("--clinical", f"{name} is what the model predicts", "leave it out")
        if len({slide.cells.get(key) for slide in cohort.slides} - {"", None}) < 2:
            raise InputError(
                cohort.path, f"column {name} has no two different values", "leave it out"
            )
    return tuple(name if column_name(name) == key else key for key, name in names.items())


def _with_patients(cohort: Cohort, predicted: dict[str, Prediction]) -> Cohort:
    """Where the table does not name a slide's patient, its prediction may."""
    slides = (
        dataclasses.replace(slide, patient_id=predicted[slide.slide_id].patient_id)
        if not slide.patient_id and slide.slide_id in predicted
        else slide
        for slide in cohort.slides
    )
    return dataclasses.replace(cohort, slides=tuple(slides))


def _with_training_slides(
    scored: Sequence[SlideRecord], cohort: Cohort, labelled: Collection[str]
) -> list[SlideRecord]:
    """The comparators learn from the training patients too, as the model did."""
    others = {each.slide_id: each for each in cohort.slides if each.may_train}
    names = (others.keys() & labelled) - {slide.slide_id for slide in scored}
    return [*scored, *(others[name] for name in sorted(names))]


def _is_external(
    slides: Sequence[SlideRecord], predictions: Sequence[Prediction], known: Provenance
) -> bool:
    """Whether each slide was answered by models that are known not to have seen its site."""
    if not known.card or not known.card.sites:
        return False
    seen, by_site = {site.casefold() for site in known.card.sites}, known.card.group_by == "site"
    return all(
        by_site if each.out_of_fold else slide.site.casefold() not in {*seen, ""}
        for slide, each in zip(slides, predictions, strict=True)
    )


def _cautions(chosen: Selection, known: Provenance, from_reports: bool) -> Iterator[str]:
    if known.transfer and known.transfer.verdict == "shifted":
        yield known.transfer.message
    yield from chosen.warnings
    risk = "If one person's slides were both trained on and scored, the figures are too high."
    if unnamed := sum(not slide.names_patient for slide in chosen.slides):
        which = "these" if unnamed == len(chosen.slides) else f"{unnamed:,} of these"
        yield f"No patient id is given for {which} slides. {risk}"
    elif known.trained_slides and not known.patients_named:
        yield f"No patient id was given for some training slides. {risk}"
    if from_reports:
        yield (
            "These figures are agreement with labels from reports, not accuracy. A report "
            "describes a case and not a slide, and may have been misread."
        )


def _with_patients_without_slides(flow: tuple[FlowStep, ...], table: Table) -> tuple[FlowStep, ...]:
    """A table by patient also lists patients who have no slide, and the flow starts with them."""
    patients = len({patient_key(row.cells["patient_id"]) for row in table.rows} - {""})
    first, *rest = flow
    if patients <= first.patients:
        return flow
    without = FlowStep("No predicted slide", patients - first.patients, 0)
    return (dataclasses.replace(first, patients=patients), without, *rest)
