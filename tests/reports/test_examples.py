"""The made-up reports of `examples.txt`, which explains its notation."""

import re
from pathlib import Path

import pytest

from histonote import InputError, label_text
from histonote.scheme import load_scheme

FITS = {"*": "012?", "n": "0?", "p": "12"}


def examples():
    text = Path(__file__).with_name("examples.txt").read_text("utf-8")
    _, *parts = re.split(r"(?m)^\[\[(.+)\]\]$", text)
    return {
        kind: cases.split("\n== ")[1:] for kind, cases in zip(parts[::2], parts[1::2], strict=True)
    }


def cells(labels, scheme, expected):
    """The labels in the file's notation, with `expected`'s wildcard wherever that fits."""
    found = (str(labels[name].value) if name in labels else "?" for name in scheme.labels)
    pairs = zip(found, expected.ljust(len(scheme.labels), "*"), strict=True)
    return "".join(wanted if cell in FITS.get(wanted, "") else cell for cell, wanted in pairs)[
        : len(expected)
    ]


def answers(text, labels, expected):
    name = expected.get("scheme", "lung")
    try:
        reading = label_text(text, scheme=name, detector="rules")
    except InputError:
        return "refused", {}
    scheme = load_scheme(name)
    found = {key: str(each.value) for key, each in reading.fields.items()}
    found |= {"scheme": name, "other_organ": str(int(reading.other_organ))}
    found |= {
        f"#{each.block}": str(int(each.tumour))
        for each in reading.blocks
        if each.tumour is not None
    }
    for each in reading.specimens:
        found[f"@{each.id}"] = cells(each.labels, scheme, expected.get(f"@{each.id}", ""))
    return cells(reading.labels, scheme, labels), {key: found.get(key, "-") for key in expected}


EXAMPLES = examples()


@pytest.mark.parametrize("kind", EXAMPLES)
def test_examples(kind):
    expected = {}
    for case in EXAMPLES[kind]:
        head, _, text = case.partition("\n")
        labels, *pairs = head.split()
        expected[text.strip("\n")] = labels, dict(each.split("=") for each in pairs)

    assert {text: answers(text, *each) for text, each in expected.items()} == expected
