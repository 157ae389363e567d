"""The verdict: what an evaluation amounts to in a pathologist's words, and what to do next."""

import enum
from collections.abc import Iterator, Sequence

from histonote.errors import counted
from histonote.evaluation.result import OutcomeFigures, Verdict
from histonote.evaluation.samples import CHANCE, MODEL
from histonote.evaluation.significance import FEWEST_FOR_A_SIGNAL, SITE_ALPHA
from histonote.evaluation.tables import joined, metric_title, p_text

ALPHA = 0.025
"""For the one-sided tests. It is as strict as the lower end of a 95% interval."""
_FEWEST_FOR_NONE = 10  # patients in a class, or events
_STRENGTHS = {  # the least value of a moderate signal, and of a strong one
    "auc": (0.75, 0.9),
    "c_index": (0.65, 0.75),
    "spearman": (0.4, 0.7),
    "pearson": (0.4, 0.7),
}


class _Level(enum.Enum):
    """The best first."""

    SIGNAL = "signal"
    SITE = "site"
    GUESSING = "guessing"
    TOO_FEW = "too few"


_HEADLINES = {
    _Level.SIGNAL: "The slides carry a {strength} signal for {title}.",
    _Level.SITE: (
        "For {title}, the model beats guessing, but may be recognising the site (the hospital) "
        "and not the tissue."
    ),
    _Level.GUESSING: "For {title}, the model is no better than guessing.",
    _Level.TOO_FEW: "There are too few {unit}s to judge the model on {title}.",
}
_NEXT_STEPS = {
    _Level.SITE: (
        "Train again with --group-by site, so that each site is scored by a model that never "
        "saw it, or add sites that have every kind of case."
    ),
    _Level.GUESSING: (
        "Do not use these predictions. Check that the labels belong to these slides; if they do, "
        "try more patients or a stronger encoder. The outcome may not show on H&E at all."
    ),
    _Level.TOO_FEW: (
        f"Score more patients; {_FEWEST_FOR_NONE} in each class, or with an event, is the very "
        "least. Until then, treat the model as no better than guessing."
    ),
}


def judge(
    outcomes: Sequence[OutcomeFigures],
    *,
    unit: str,
    clinical: Sequence[str],
    cautions: Sequence[str],
    shifted: bool,
    external: bool,
) -> Verdict:
    """Put the outcomes into words. The headline is about the first that reached the best level.

    Args:
        unit: "patient", or "case" where some slides name no patient.
        shifted: `predict` found the slides unlike those of the training set.
        external: The model was trained on none of the scored sites.
    """
    if not outcomes:
        headline = f"The model cannot be judged, as all scored {unit}s have the same labels."
        return Verdict("too few", headline, (), tuple(cautions), _NEXT_STEPS[_Level.TOO_FEW])
    first, *others = sorted(outcomes, key=lambda outcome: list(_Level).index(_level(outcome)))
    level = _level(first)
    details = [_meaning(first, unit), *_evidence(first, unit), *_comparisons(first, clinical)]
    judged = [each for each in others if _level(each) is not _Level.TOO_FEW]
    details += [f"{_headline(each, unit)[:-1]} ({_figure(each, unit)})." for each in judged]
    if rest := [each.title for each in others[len(judged) :]]:
        details.append(f"Too few {unit}s to judge: {'; '.join(rest)}.")
    if shifted:
        next_step = (
            "Find out why the slides differ (another organ, stain or scanner). If they are the "
            "right kind, label some and run histonote calibrate before you trust any call."
        )
    elif level in _NEXT_STEPS:
        next_step = _NEXT_STEPS[level]
    elif unit != "patient":
        next_step = "Add a patient_id column, then train and evaluate again."
    elif external:
        next_step = (
            "Check with histonote review that the heatmaps mark the right tissue. Before calls are "
            "used at a new hospital, fit them to local labels with histonote calibrate."
        )
    else:
        next_step = (
            "Test the model on slides from a hospital that it has not seen, and check with "
            "histonote review that the heatmaps mark the right tissue."
        )
    return Verdict(level.value, _headline(first, unit), tuple(details), tuple(cautions), next_step)


def _level(outcome: OutcomeFigures) -> _Level:
    support, p, value = outcome._sample.best_support, outcome.p_values, outcome.main.value or 0
    if support < FEWEST_FOR_A_SIGNAL or value <= CHANCE[outcome.metric] or p["chance"] >= ALPHA:
        # Where even a good figure could be chance, the patients are too few to call it guessing.
        is_good = value >= _STRENGTHS[outcome.metric][0]
        return _Level.TOO_FEW if is_good or support < _FEWEST_FOR_NONE else _Level.GUESSING
    beyond_site = min(p.get("within_sites", 1), p.get("new_sites", 1)) < ALPHA
    if p.get("site", 1) < SITE_ALPHA and not beyond_site:
        return _Level.SITE
    return _Level.SIGNAL


def _headline(outcome: OutcomeFigures, unit: str) -> str:
    steps = sum((outcome.main.value or 0) >= least for least in _STRENGTHS[outcome.metric])
    strength = ("weak", "moderate", "strong")[steps]
    return _HEADLINES[_level(outcome)].format(title=outcome.title, strength=strength, unit=unit)


def _figure(outcome: OutcomeFigures, unit: str) -> str:
    main, name = outcome.main, metric_title(outcome, outcome.metric).replace("Mean", "mean")
    parts = [f"{name} {'undefined' if main.value is None else format(main.value, '.2f')}"]
    if main.interval and main.interval[0] < main.interval[1]:
        parts.append("95% interval {:.2f} to {:.2f}".format(*main.interval))
    return f"{', '.join(parts)}; {counted(outcome.by_patient.patients, unit)}"


def _meaning(outcome: OutcomeFigures, unit: str) -> str:
    figure, value = _figure(outcome, unit), outcome.main.value
    if value is None or _level(outcome) is _Level.TOO_FEW:
        return f"So far: {figure}."
    if CHANCE[outcome.metric] == 0:
        return f"Predicted against true values: {figure}. Guessing gives 0, and a perfect model 1."
    task = "with different labels, the model ranks them correctly"
    if not outcome.classes:
        task = "to compare, the model picks the one with the earlier event"
    return f"Given two {unit}s {task} {value * 100:.0f} times in 100; guessing gives 50 ({figure})."


def _evidence(outcome: OutcomeFigures, unit: str) -> Iterator[str]:
    level, p, figures = _level(outcome), outcome.p_values, outcome.by_patient.figures
    if level is _Level.GUESSING:
        yield f"Chance alone could do as well ({p_text(p['chance'])})."
    if level in (_Level.GUESSING, _Level.TOO_FEW):
        return
    own = figures[MODEL]
    if "accuracy" in own:
        yield f"Its call agrees with the label for {own['accuracy'].value:.0%} of the {unit}s."
    elif "ppv" in own and own["ppv"].value is not None:
        yield (
            f"Its calls find {own['sensitivity'].value:.0%} of the positive {unit}s, and "
            f"{own['ppv'].value:.0%} of its positive calls are right."
        )
    if "site" not in p:
        yield (
            "The table names at most one site (hospital), so a site effect could not be checked."
        )
        return
    by_site = outcome.main_in(outcome.by_patient, "site").value or 0
    alone = f"Knowing only the site (the hospital) scores {by_site:.2f}"
    if p.get("within_sites", 1) < ALPHA:
        yield f"{alone}, and the signal also holds among {unit}s of the same site."
    elif level is _Level.SITE and "within_sites" not in p:
        yield (
            f"{alone}, because all {unit}s of a site have the same label. These data cannot show "
            "whether the model reads the tissue, or each site's stain and scanner."
        )
    elif level is _Level.SITE:
        yield (
            f"{alone}, and among {unit}s of the same site these data show no signal "
            f"({p_text(p['within_sites'])}). Stain and scanner may be all that the model reads."
        )
    elif p.get("new_sites", 1) < ALPHA:
        yield f"{alone}, but the model was scored on sites that it had not seen."


def _comparisons(outcome: OutcomeFigures, clinical: Sequence[str]) -> Iterator[str]:
    def value(predictor: str) -> str:
        return f"{outcome.main_in(outcome.by_patient, predictor).value or 0:.3f}"

    level, p = _level(outcome), outcome.p_values
    if "beyond_clinical" in p and level is not _Level.TOO_FEW:
        adds = level is _Level.SIGNAL and p["beyond_clinical"] < ALPHA
        yield (
            f"The slides {'add information' if adds else 'are not shown to add anything'} to "
            f"{joined(clinical)}: {value('clinical')} without the slides and "
            f"{value('combined')} with them ({p_text(p['beyond_clinical'])})."
        )
    others = {"against": "the other model"}
    if level in (_Level.SIGNAL, _Level.SITE):
        others["linear"] = "a linear model on the slides' mean features"
    for name, title in others.items():
        if (chance := p.get(f"versus_{name}")) is not None:
            side = "better than" if (outcome.differences[name].value or 0) > 0 else "worse than"
            values = f"{value(MODEL)} against {value(name)}"
            how = side if chance < 2 * ALPHA else "not shown to differ from"
            yield f"The model is {how} {title} ({values}; {p_text(chance)})."
