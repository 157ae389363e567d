"""--drop medications on the made-up notes of unseen_notes.txt, which no tagger has seen."""

import argparse
import re
from pathlib import Path

import pandas

import histonote

TITLE, SUBTITLE = "\N{LEFT-POINTING DOUBLE ANGLE QUOTATION MARK}", "\u2039"
MARKS = re.compile(f"([{TITLE}{SUBTITLE}\xbb\u203a⟦⟧])")
NOTES = Path(__file__).with_name("unseen_notes.txt")


def read_notes(path=NOTES):
    """Rows with `text`, `headings`, and `drugs`: the offsets of the drug lists' characters."""
    content = path.read_text("utf-8")
    for number, marked in enumerate(content.split("\n@@@@\n")[1:]):
        text, *pieces = MARKS.split(marked)
        headings, drugs = [], set()
        for mark, piece in zip(pieces[::2], pieces[1::2], strict=True):
            if mark in (TITLE, SUBTITLE):
                level = 1 if mark == TITLE else 2
                headings.append({"start": len(text), "end": len(text + piece), "level": level})
            elif mark == "⟦":
                start = len(text)
            elif mark == "⟧":
                drugs.update(range(start, len(text)))
            text += piece
        yield {"id": number, "text": text, "headings": headings, "drugs": drugs}


def dropped_shares(rows, detector):
    """Headings and spaces aside: how much of the drug lists goes, and of the rest stays."""
    frame = pandas.DataFrame(rows)[["id", "text"]]
    drugs, others = [], []
    notes = histonote.sections(frame, detector=detector, drop="medications")
    for row, note in zip(rows, notes, strict=True):
        gone = {at for each in note.dropped for at in range(each.start, each.end)}
        headings = {at for each in row["headings"] for at in range(each["start"], each["end"])}
        for at in {match.start() for match in re.finditer(r"\S", note.text)} - headings:
            (drugs if at in row["drugs"] else others).append(at in gone)
    return sum(drugs) / len(drugs), 1 - sum(others) / len(others)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detectors", nargs="*", default=["builtin", "rules"])
    rows = list(read_notes())
    for detector in parser.parse_args().detectors:
        goes, stays = dropped_shares(rows, detector)
        print(f"{detector}: {goes:.1%} of the drug lists' text goes, {stays:.1%} of the rest stays")


if __name__ == "__main__":
    main()
