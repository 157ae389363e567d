"""Score a preset on a lung cohort by nested cross-validation: each outer fold is a plain `train`
and `predict`, so all that training chooses for itself is chosen without the scored patients."""

import argparse
import dataclasses
import json
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import histonote
from histonote.cohort import SlideRecord, read_cohort
from histonote.errors import Failures
from histonote.evaluation.metrics import Ranking, predominance_rankings
from histonote.io.bags import bag_id, find_bags
from histonote.io.tables import read_table, write_table
from histonote.models.data import assign_folds, groups, label_marks
from histonote.models.settings import PRESETS
from histonote.predictions import MEMBERS_DISAGREE, UNFAMILIAR_FEATURES, Prediction
from histonote.scheme import Label, load_scheme

LABELS = tuple(load_scheme().labels)
PATTERNS = load_scheme().children("luad")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--group-by", help="hold out whole groups, outside and inside")
    parser.add_argument("--trained-on", type=Path, help="a labels.csv with patients as report ids")
    parser.add_argument("--without-site", action="store_true", help="hide that column")
    parser.add_argument("--hipt-folds", type=Path, help="HIPT's splits, in place of drawn folds")
    parser.add_argument("--recipe", type=json.loads, default={}, help="changes to it, as JSON")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    PRESETS[args.preset] = PRESETS[args.preset].model_copy(update=args.recipe)
    cases = read_cohort(args.cohort, load_scheme(), Failures()).slides
    training = training_labels(cases, args.trained_on)
    rows = []
    for seed in args.seeds:
        if args.hipt_folds:
            folds = [fold(training, *split, seed, args) for split in hipt_splits(args.hipt_folds)]
            rows.append({"luad": np.mean([subtype_auc(cases, each) for each in folds])})
        else:
            folds = [
                fold(training, *split, seed, args) for split in drawn_splits(cases, seed, args)
            ]
            rows.append(figures(cases, {k: v for each in folds for k, v in each.items()}))
        print(f"seed {seed}: {line(rows[-1])}", flush=True)
    print(f"mean:   {line({name: np.mean([row[name] for row in rows]) for name in rows[0]})}")


def training_labels(cases: Sequence[SlideRecord], reports: Path | None) -> Sequence[SlideRecord]:
    if reports is None:
        return cases
    said = {
        row.cells["report_id"]: {n: Label(int(row.cells[n])) for n in LABELS if row.cells[n]}
        for row in read_table(reports, "report_id").rows
    }
    return [dataclasses.replace(case, labels=said.get(case.patient_id, {})) for case in cases]


def drawn_splits(
    cases: Sequence[SlideRecord], seed: int, args: argparse.Namespace
) -> Iterator[tuple]:
    numbers = groups(cases, args.group_by, args.cohort)
    drawn = assign_folds(numbers, label_marks(cases, LABELS), 5, seed + 1000)
    folds = {case.slide_id: fold for case, fold in zip(cases, drawn, strict=True)}
    for number in range(5):
        test = {slide_id for slide_id, each in folds.items() if each == number}
        yield folds.keys() - test, test


def hipt_splits(folder: Path) -> Iterator[tuple]:
    for path in sorted(folder.glob("*.csv")):
        rows = [row.cells for row in read_table(path, "test").rows]
        yield {row[k] for row in rows for k in ("train", "val")}, {row["test"] for row in rows}


def fold(
    cases: Sequence[SlideRecord],
    training: set[str],
    test: set[str],
    seed: int,
    args: argparse.Namespace,
) -> dict[str, Prediction]:
    """`train` itself drops the training slides of patients who have a test slide."""
    rows = (
        [
            case.slide_id,
            case.patient_id,
            "one" if args.without_site else case.site,
            "test" if case.slide_id in test else "train",
            *(int(case.labels.get(name, Label.UNKNOWN)) for name in LABELS),
        ]
        for case in cases
        if case.slide_id in training or case.slide_id in test
    )
    bags = [path for path in find_bags(args.features) if bag_id(path) in test]
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "cohort.csv")
        write_table(table, ["slide_id", "patient_id", "site", "split", *LABELS], rows)
        options = {"preset": args.preset, "group_by": args.group_by, "seed": seed}
        histonote.train(table, args.features, folder, **options)
        return {each.slide_id: each for each in histonote.predict(folder, bags, folder).predictions}


def subtype_auc(cases: Sequence[SlideRecord], predictions: dict[str, Prediction]) -> float:
    pairs = [
        (case.labels["luad"], predictions[case.slide_id].probabilities["luad"])
        for case in cases
        if case.slide_id in predictions
    ]
    return Ranking(*np.transpose(pairs)).auc


def figures(cases: Sequence[SlideRecord], predictions: dict[str, Prediction]) -> dict[str, float]:
    answers = [predictions[case.slide_id] for case in cases]
    cells = np.array([[case.labels.get(name, -1) for name in PATTERNS] for case in cases])
    given = [[answer.given(name, "luad") for name in PATTERNS] for answer in answers]
    patients = np.unique([case.patient for case in cases], return_inverse=True)[1]
    aucs = [each.auc for each in predominance_rankings(cells, np.array(given), patients)]
    truth = np.array([case.labels["luad"] for case in cases])
    luad = np.array([answer.probabilities["luad"] for answer in answers])
    wrong = truth != [answer.calls["luad"] for answer in answers]
    tenths = np.argsort(np.argsort(luad)) * 10 // len(luad)
    named = [
        answer.predominant["luad"] == PATTERNS[row.argmax()]
        for answer, row in zip(answers, cells, strict=True)
        if row.max() == Label.PREDOMINANT and "luad" in answer.predominant
    ]
    result = {
        "luad": subtype_auc(cases, predictions),
        "within luad": np.mean(aucs),
        **dict(zip(PATTERNS, aucs, strict=True)),
        "predominant right": np.mean(named or np.nan),
        "predominant named": len(named) / (cells.max(axis=1) == Label.PREDOMINANT).sum(),
        "calibration error": np.abs(np.bincount(tenths, luad - truth)).sum() / len(luad),
        "luad wrong": wrong.mean(),
    }
    for flag in (MEMBERS_DISAGREE, UNFAMILIAR_FEATURES):
        flagged = np.array([flag in answer.flags for answer in answers])
        result |= {flag: flagged.mean(), f"wrong if {flag}": np.mean([*wrong[flagged]] or np.nan)}
    return result


def line(row: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in row.items() if not np.isnan(value))


if __name__ == "__main__":
    main()
