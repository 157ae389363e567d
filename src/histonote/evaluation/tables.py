"""An evaluation's figures as tables of text, for the terminal, the page and a manuscript.

Each table is a list of rows, with its header first.
"""

from collections.abc import Mapping, Sequence

from histonote.evaluation.bootstrap import Estimate, rounded
from histonote.evaluation.result import Figures, OutcomeFigures, ScoreTable
from histonote.evaluation.samples import MODEL, TITLES

Rows = list[list[str]]

PREDICTORS = {
    MODEL: "Model",
    "against": "Other model",
    "linear": "Linear model",
    "site": "Site alone",
    "clinical": "Clinical alone",
    "combined": "Clinical + model",
}
_AUCS = {
    "auc": "AUC",
    "within_parent_auc": "Within-parent AUC",
    "presence_auc": "AUC of presence in the parent",
}


def joined(words: Sequence[str], last: str = "and") -> str:
    """As in a sentence: "age, sex and stage"."""
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if words[1:] else "".join(words)


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.{2 if p >= 0.1 else 3}f}"


def metric_title(outcome: OutcomeFigures, key: str) -> str:
    metric, _, name = key.partition(":")
    is_mean = len(outcome.classes) > 1 and metric in ("auc", "auprc") and not name
    return f"{'Mean ' * is_mean}{TITLES[metric]}{': ' * bool(name)}{outcome.classes.get(name, '')}"


def predictor_table(outcome: OutcomeFigures, table: ScoreTable, each_class: bool = True) -> Rows:
    """A row for each metric and a column for each predictor."""
    rows = [
        [metric_title(outcome, key), *(_or_dash(each.get(key)) for each in table.figures.values())]
        for key in table.figures[MODEL]
        if each_class or ":" not in key
    ]
    return [["", *(PREDICTORS[name] for name in table.figures)], *rows]


def class_table(outcome: OutcomeFigures, unit: str) -> Rows:
    """The model's figures by patient, with a row for each of several classes."""
    figures, truth = outcome.by_patient.figures[MODEL], outcome._sample.truth
    metrics = list(dict.fromkeys(key.partition(":")[0] for key in figures if ":" in key))
    rows = [
        [title, f"{count:,}", *(_or_dash(figures[f"{metric}:{name}"]) for metric in metrics)]
        for (name, title), count in zip(
            outcome.classes.items(), (truth == 1).sum(axis=0), strict=True
        )
    ]
    return [["", f"{unit.capitalize()}s", *(TITLES[metric] for metric in metrics)], *rows]


def without_intervals(rows: Rows, from_column: int) -> Rows:
    """A narrower table, for the terminal."""
    return [
        row[:from_column] + [cell.partition(" (")[0] for cell in row[from_column:]] for row in rows
    ]


def difference_table(outcome: OutcomeFigures) -> Rows:
    """The paired differences in the main metric."""
    rows = [["Comparison", f"Difference in {TITLES[outcome.metric]}", "Two-sided test"]]
    for name, difference in outcome.differences.items():
        first, second = (name, "clinical") if name == "combined" else (MODEL, name)
        p = outcome.p_values.get(f"versus_{name}")
        pair = f"{PREDICTORS[first]} against {PREDICTORS[second].lower()}"
        rows.append([pair, str(difference), "" if p is None else p_text(p)])
    return rows


def group_table(outcome: OutcomeFigures, grouping: str, unit: str) -> Rows:
    """A row for each site, fold or other group: the model's figures, then the others' main one."""
    tables = outcome.groups[grouping]
    keys = [key for key in tables[0].figures[MODEL] if ":" not in key]
    others = [name for name in tables[0].figures if name != MODEL]
    header = [
        *(grouping.capitalize(), f"{unit.capitalize()}s"),
        *(metric_title(outcome, key) for key in keys),
        *(PREDICTORS[name] for name in others),
    ]
    return [header] + [
        [
            *(table.name, f"{table.patients:,}"),
            *(_or_dash(table.figures[MODEL][key]) for key in keys),
            *(_value(outcome.main_in(table, name)) for name in others),
        ]
        for table in tables
    ]


def main_values(outcome: OutcomeFigures, grouping: str) -> list[float]:
    """The model's main metric in each group where it is defined."""
    values = (outcome.main_in(table).value for table in outcome.groups[grouping])
    return [value for value in values if value is not None]


def confusion_table(outcome: OutcomeFigures) -> Rows:
    calls = next(iter(outcome.confusion.values()))
    rows = ([name, *map(str, row.values())] for name, row in outcome.confusion.items())
    return [["Label", *(f"Called {name}" for name in calls)], *rows]


def label_table(predictors: Mapping[str, Figures], subset: str = "Subset accuracy") -> Rows:
    """The metrics of Batchkala et al., with a column for each predictor."""
    whole = max(predictors.values(), key=lambda figures: len(figures.auc))
    accuracies = [str(figures.subset_accuracy) for figures in predictors.values()]
    names = [name.replace("_", " ") for name in predictors]
    rows = [["", *names, "positives"], [subset, *accuracies, ""]]

    def cells(kind: str, label: str) -> list[str]:
        """A predictor has no figure for a label whose true value it is given."""
        return [str(getattr(each, kind).get(label, "given")) for each in predictors.values()]

    for kind, title in _AUCS.items():
        by_label: dict[str, Estimate] = getattr(whole, kind)
        if kind == "auc" or any(figure.value is not None for figure in by_label.values()):
            rows.append([title, *[""] * len(names), ""])
            for label, figure in by_label.items():
                rows.append(
                    [f"  {label}", *cells(kind, label), f"{figure.count} of {figure.total}"]
                )
            for parent in whole.within_parent_macro_auc if kind == "within_parent_auc" else ():
                rows.append([f"  mean in {parent}", *cells("within_parent_macro_auc", parent), ""])
    return rows


def _or_dash(figure: Estimate | None) -> str:
    return "\N{EN DASH}" if figure is None or figure.value is None else str(figure)


def _value(figure: Estimate | None) -> str:
    return "\N{EN DASH}" if figure is None or figure.value is None else rounded(figure.value)
