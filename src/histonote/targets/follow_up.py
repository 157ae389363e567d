"""Read survival from two columns: the time of follow-up, and whether it ended in the event."""

import re

import numpy as np

from histonote.errors import counted
from histonote.targets.cells import FEWEST_PATIENTS, Column, Floats, yes_or_no

_EVENT = "dead|death|died|deceased|expired|event|recur|relaps|progress|metasta|fail"
_NO_EVENT = re.compile(
    r"alive|living|\blive[sd]?\b|surviv(?:e|or|ing)|vivant|\bvivo\b|\bleb(?:t|end)"
    r"|cens|cnsr|free(?!z)|remission|\bned\b"
    rf"|\b(?:no|not|non|never|without) ?(?:\w+ )?(?:{_EVENT}|disease|evidence)"
)
_ENDPOINT = re.compile(
    r"free ?(?:(?:survival|interval) ?(?=status|event|indicator)|(?=event))"
    r"|yes\W*no|no\W*yes|non ?\w+ (?=death|mortality)"
)
"""Parts of a name that seem to deny the event and do not, as in "relapse-free survival event"."""
_LEGENDS = (
    re.compile(r"\b(?P<code>[01]) ?(?:[=:]|for|if)? ?(?P<word>[a-z][a-z ]*)"),
    re.compile(r"(?P<word>[a-z][a-z ]*?) ?[=:] ?(?P<code>[01])\b"),
)
"""A name may explain its codes, as "1=dead" or as "dead=1"."""
_ANSWERS = {"no": 0, "yes": 1}
_NEARLY_ALL = 4
"""Of one outcome, the patients who are left out to those who are kept."""


def read_follow_up(time: Column, event: Column) -> Floats:
    """The time and the event (1, or 0 if censored) of each slide. Both are NaN if either is."""
    times, events = time.by_patient(_times(time)), event.by_patient(_events(event))
    _check_times_for_both(time, times, events)
    _check_both_written(event, times, events)
    values = np.column_stack([times, events])
    return np.where(np.isnan(values).any(axis=1, keepdims=True), np.nan, values)


def _times(time: Column) -> Floats:
    times, name = time.numbers(), _words(time.name)
    if (times < 0).any():
        raise time.error("has a negative time", times < 0, "correct or empty those cells")
    if re.search(r"hour|\b(?:h|hrs?|min|minutes|sec|seconds)\b", name):
        return times
    # Excel's day 30,000 is in 1982, and nobody is followed for as many days, which are 82 years.
    dates, known = times >= 30_000, times[~np.isnan(times)]
    if re.search(r"date|datum|fecha|\bdt\b", name):
        dates = times >= 10_000
    elif 2 * dates.sum() < len(known) and ((known > 15_000) & (known < 30_000)).any():
        return times  # a long tail, from which no date stands apart
    if re.search(r"date|year", name) and ((known > 1900) & (known < 2100)).all():
        dates = times > 1900
    if dates.any():
        raise time.error(
            "seems to hold dates that are stored as numbers, and not lengths of time",
            dates,
            "give a column with the time from diagnosis to the event or the last follow-up",
        )
    return times


def _events(event: Column) -> Floats:
    codes = yes_or_no(event.distinct, denials=False)  # "cured" is a yes, and no event
    # Two phrases are the two outcomes. Among more, the endpoint decides which are the event.
    if len(codes) < 2 and len(event.distinct) == 2 and set(map(_meaning, event.distinct)) == {0, 1}:
        codes = {key: int(_meaning(key) == 1) for key in event.distinct}
    said = {key: side for key in codes if (side := _meaning(key)) is not None}
    if (bare := codes.keys() - said.keys()) and _may_be_reversed(event.name):
        raise event.error(
            "may have 1 or yes for the patients without the event, to judge by its name",
            (key in bare for key in event.keys),
            "give a column named event, with 1 for the event and 0 for censored",
        )
    remedy = "write 1 for the event and 0 for censored"
    problem, order = "has {}, which is not 0 or 1", "and name the time's column first"
    event.refuse(event.distinct - codes.keys(), problem, f"{remedy}, {order}")
    answers = {key: _ANSWERS.get(key.partition(":")[2].strip(), codes[key]) for key in bare}
    sides = answers | said
    overruled = {key for key in codes if sides[key] != codes[key]}
    if any(key[0].isdigit() for key in codes.keys() - overruled):
        problem = "has {}, where the word contradicts the code as the other cells use it"
        event.refuse(overruled, problem, remedy)
    return np.array([sides.get(key, np.nan) for key in event.keys], np.float64)


def _words(name: str) -> str:
    return re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()


def _meaning(words: str) -> int | None:
    """1 if the words tell of an event, 0 if of none, and None if they leave that open."""
    if re.search(r"\bother\b|unrelated|(?:alive|living) with\b", words):
        return None  # it depends on the endpoint
    if _NO_EVENT.search(words):
        return 0
    return 1 if re.search(_EVENT, words) else None


def _may_be_reversed(name: str) -> bool:
    """Whether 1 or yes, in a column of this name, may stand for a patient without the event."""
    name = _words(name)
    legend = _LEGENDS[bool(re.match(r"[^=]*[a-z] ?= ?[01]\b", name))]
    pairs = [(int(found["code"]), found["word"].strip()) for found in legend.finditer(name)]
    if any(_ANSWERS.get(word, _meaning(word)) == 1 - code for code, word in pairs):
        return True
    if any(_meaning(word) == code for code, word in pairs):
        return False
    if "survival" in name and not re.search(f"status|indicator|{_EVENT}", name):
        return True
    return bool(_NO_EVENT.search(_ENDPOINT.sub(" ", name)))


def _check_times_for_both(time: Column, times: Floats, events: Floats) -> None:
    """Registries keep the time to death in one column, and that to the last visit in another."""
    totals = [time.patients(events == side) for side in (0, 1)]
    kept = [time.patients((events == side) & ~np.isnan(times)) for side in (0, 1)]
    for side, who in enumerate(("censored patients", "patients with the event")):
        lost, other = totals[side] - kept[side], 1 - side
        lopsided = _NEARLY_ALL * kept[side] * totals[other] < kept[other] * totals[side]
        if lost >= FEWEST_PATIENTS and lopsided:
            raise time.error(
                f"has no time for {lost:,} of the {totals[side]:,} {who},"
                " and leaving them out would bias every figure",
                (events == side) & np.isnan(times),
                "give one column with the time to the event, or else to the last follow-up",
            )


def _check_both_written(event: Column, times: Floats, events: Floats) -> None:
    """Some tables mark only the deaths, and leave the cell empty for the living."""
    censored, seen = (event.patients(events == side) for side in (0, 1))
    blank = np.isnan(events) & ~(np.isnan(times) & bool(censored))
    lost = event.patients(blank)
    few_censored = seen > 10 * censored and lost >= _NEARLY_ALL * censored
    if lost >= FEWEST_PATIENTS and (few_censored or (censored and not seen)):
        count, who = (censored, "censored") if seen else (0, "having the event")
        raise event.error(
            f"marks {counted(count, 'patient')} as {who} and has no value for {lost:,},"
            " so nearly all of that outcome may be left out",
            blank,
            "write 1 for the event and 0 for censored, each with its time, and remove the rows of"
            " patients whose outcome is unknown",
        )
