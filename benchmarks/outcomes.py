"""Score the default model on TCGA's subtypes, survival and mutations, and its transfer verdict.

Each outer fold is a plain `train` and `predict`, so the blend, the penalties, the schedule and the
calibration are all chosen without the scored patients. Figures are by patient, and are the mean
over the outer folds. The linear model is the one that every prediction carries.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lifelines.utils import concordance_index
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import histonote

Split = tuple[set[str], set[str]]
"""The training patients, and the scored ones."""


def slides_of(data: Path, organ: str) -> pd.DataFrame:
    """The slides that have a bag, with their patients' clinical columns."""
    table = pd.read_csv(data / f"tcga_{organ}/cohort.csv").drop(columns="split", errors="ignore")
    table["bag"] = [data / f"tcga_{organ}/bags/{name}.pt" for name in table.slide_id]
    clinical = data / "tcga_clinical" / ("lung.csv" if organ == "lung" else "kidney_breast.csv")
    table = table.merge(pd.read_csv(clinical), "left", "patient_id", suffixes=("", "_clinical"))
    return table[table.bag.map(Path.exists)]


def hipt_splits(folder: Path) -> Iterator[Split]:
    """HIPT's survival folds have no test column, and are scored on their validation patients."""
    for path in sorted(folder.glob("*.csv")):
        table = pd.read_csv(path, index_col=0)
        *training, scored = (set(table[name].dropna().str[:12]) for name in table)
        yield set().union(*training) - scored, scored


def drawn_splits(table: pd.DataFrame, column: str, seed: int) -> Iterator[Split]:
    classes = table.groupby("patient_id")[column].first()
    for rows in StratifiedKFold(5, shuffle=True, random_state=seed).split(classes, classes):
        yield set(classes.index[rows[0]]), set(classes.index[rows[1]])


def one_fold(table: pd.DataFrame, split: Split, **options: object) -> pd.DataFrame:
    """The scored patients' predictions, beside their true values under `true_<column>`."""
    training, scored = (table[table.patient_id.isin(patients)] for patients in split)
    with tempfile.TemporaryDirectory() as folder:
        histonote.train(training.drop(columns="bag"), table.bag.iloc[0].parent, folder, **options)
        predicted = histonote.predict(folder, scored.bag, folder).to_frame(by_patient=True)
    return predicted.join(scored.groupby("patient_id").first().add_prefix("true_"), on="patient_id")


def report(name: str, figures: list[list[float]]) -> np.ndarray:
    model, linear = means = np.mean(figures, axis=0)
    print(f"{name:<24} {model:.4f}   linear model {linear:.4f}", flush=True)
    return means


def kidney(args: argparse.Namespace) -> None:
    table, classes = slides_of(args.data, "kidney"), ["ccrcc", "chrcc", "prcc"]
    table["subtype"] = table[classes].idxmax(axis=1)
    figures = []
    for split in hipt_splits(args.data / "tcga_kidney/hipt_folds"):
        rows = one_fold(table, split, target="subtype", seed=args.seed)
        scores = (rows[[f"{by}subtype_{name}" for name in classes]] for by in ("", "linear_"))
        figures.append([roc_auc_score(rows.true_subtype, x, multi_class="ovr") for x in scores])
    report("kidney, macro AUC", figures)


def survival(args: argparse.Namespace) -> None:
    means = []
    for project, organ in {"luad": "lung", "kirc": "kidney", "kirp": "kidney"}.items():
        table = slides_of(args.data, organ).dropna(subset=["dss_days", "dss_event"])
        table = table[table.project == project.upper()]
        splits = hipt_splits(args.data / "tcga_clinical/hipt_survival_folds" / project)
        figures = []
        for split in drawn_splits(table, "dss_event", args.seed) if args.drawn else splits:
            rows = one_fold(table, split, survival="dss_days,dss_event", seed=args.seed)
            times, events = rows.true_dss_days, rows.true_dss_event
            figures.append(
                [concordance_index(times, -rows[x], events) for x in ("risk", "linear_risk")]
            )
        means.append(report(f"{project}, c-index", figures))
    report("survival, mean", means)


def mutations(args: argparse.Namespace) -> None:
    means = []
    for gene in ("tp53", "stk11", "egfr"):
        table = slides_of(args.data, "lung").query("project == 'LUAD'").dropna(subset=gene)
        figures = []
        for split in drawn_splits(table, gene, args.seed):
            rows = one_fold(table, split, target=gene, seed=args.seed)
            figures.append(
                [roc_auc_score(rows[f"true_{gene}"], rows[by + gene]) for by in ("", "linear_")]
            )
        means.append(report(f"{gene}, AUC", figures))
    report("mutations, mean", means)


def transfer(args: argparse.Namespace) -> None:
    """A lung model on held-out lung patients, on a site that it never saw, and on kidney."""
    lung = slides_of(args.data, "lung")
    unseen_site = lung.site == lung.site.value_counts().index[1]
    training, scored = next(drawn_splits(lung[~unseen_site], "luad", args.seed))
    batches = {
        "held-out lung patients": lung[lung.patient_id.isin(scored)],
        "a held-out lung site": lung[unseen_site],
        "kidney": slides_of(args.data, "kidney"),
    }
    with tempfile.TemporaryDirectory() as folder:
        table = lung[lung.patient_id.isin(training)].drop(columns="bag")
        histonote.train(table, args.data / "tcga_lung/bags", folder, seed=args.seed)
        for name, slides in batches.items():
            result = histonote.predict(folder, slides.bag, folder).transfer
            share = result.flagged / result.slides
            print(f"{name:<24} {result.verdict}, {share:.1%} of {result.slides} flagged")


def calibration(args: argparse.Namespace) -> None:
    """Hold out each large site, calibrate on 20 of its patients, and score its others."""
    lung, figures = slides_of(args.data, "lung"), {"before": [], "after": []}
    bags, sizes = args.data / "tcga_lung/bags", lung.groupby("site").luad.agg(["sum", "size"])
    for site in sizes.index[np.minimum(sizes["sum"], sizes["size"] - sizes["sum"]) >= 20]:
        local, others = (
            lung[lung.site == site].drop_duplicates("patient_id"),
            lung[lung.site != site],
        )
        with tempfile.TemporaryDirectory() as folder:
            models = {name: Path(folder, name) for name in figures}
            histonote.train(others.drop(columns="bag"), bags, models["before"], labels="luad,lusc")
            for seed in range(5):
                few = local.groupby("luad").sample(frac=20 / len(local), random_state=seed)
                histonote.calibrate(
                    models["before"], few.drop(columns="bag"), bags, models["after"]
                )
                rest = local.drop(few.index)
                for name, path in models.items():
                    answers = list(map(histonote.load_model(path).predict, rest.bag))
                    calls = np.array([each.calls["luad"] for each in answers])
                    errors = [each.probabilities["luad"] for each in answers] - rest.luad
                    present = rest.luad.to_numpy() == 1
                    figures[name].append(
                        [calls[present].mean(), 1 - calls[~present].mean(), (errors**2).mean()]
                    )
        print(
            site,
            {name: np.mean(rows[-5:], axis=0).round(2).tolist() for name, rows in figures.items()},
        )
    for name, rows in figures.items():
        print(name, "sensitivity, specificity, Brier score:", np.mean(rows, axis=0).round(3))


TASKS = {each.__name__: each for each in (kidney, survival, mutations, transfer, calibration)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drawn", action="store_true", help="survival on drawn folds, not HIPT's")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for task in arguments.tasks:
        TASKS[task](arguments)
