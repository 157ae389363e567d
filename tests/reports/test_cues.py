"""Each way of denying, doubting or recalling holds for a tumour and for a pattern alike."""

import pytest

from histonote import Label, label_text

DENIALS = [
    *("No trace of {}", "There is no evidence for {}", "No changes suggestive of {}"),
    *("There is no histological evidence whatsoever of {}", "Pertinent negatives: {}"),
    *("{} is not demonstrable", "{} could not be identified", "{} has not been clearly seen"),
    *("{} is nowhere to be seen", "{} can safely be excluded", "{} isn't present"),
    *("{} does not appear to be present", "Sections fail to show {}", "At no point is {} seen"),
]
DOUBTS = [
    *("{} seems likely", "{} cannot yet be excluded", "{} has not been entirely ruled out"),
    *("{} could be present", "{} is in doubt", "{} is not favoured", "{} awaits confirmation"),
    *("It is not clear if there is {}", "It is impossible to rule out {}", "Consider {}"),
    *("Inconclusive for {}", "Bordering on {}", "A definite diagnosis of {} is not possible"),
]
RECOLLECTIONS = [
    *("{}, resected 2019", "{} in remission", "An outside biopsy showed {}", "Her son has {}"),
    *("{} was removed last year", "The last biopsy showed {}", "Screening after {}"),
]
STATEMENTS = [
    *("{}, not otherwise specified", "{} cannot be graded", "{}, no vascular invasion"),
    *("No fewer than three foci of {}", "No other lesion than {}", "Nothing but {}"),
    *("The suspected {} is confirmed", "Without doubt {}", "The {} does not cross the fissure"),
]


@pytest.mark.parametrize(
    ("phrases", "expected"),
    [(DENIALS, Label.ABSENT), (DOUBTS, None), (RECOLLECTIONS, None), (STATEMENTS, Label.PRESENT)],
    ids=["denials", "doubts", "recollections", "statements"],
)
@pytest.mark.parametrize(
    ("opening", "name", "label"),
    [
        ("Lung, biopsy:", "adenocarcinoma", "luad"),
        ("Acinar adenocarcinoma.", "solid growth", "solid"),
    ],
)
def test_a_cue(phrases, expected, opening, name, label):
    texts = [f"{opening} {phrase.format(name).capitalize()}." for phrase in phrases]

    read = {text: label_text(text, detector="rules").labels.get(label) for text in texts}

    assert read == dict.fromkeys(texts, expected)
