"""The time to section a megabyte of awkward text, over that for a tenth of it. Linear gives 10."""

import argparse
import time

from histonote.notes.detect import find_sections

UNITS = [
    *("word ", ":", "a: ", "Plan: ", "plan: ", "\n", " ", "A", "-", "1.", "A "),
    *("Plan:\n", "PLAN\n\n", "# A\n", "PLAN  ", "Gross Description. Tumor size: "),
]


def seconds(unit, length, detector):
    note = unit * (length // len(unit))
    started = time.process_time()
    find_sections(note, detector=detector)
    return time.process_time() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", nargs="?", default="rules")
    detector = parser.parse_args().detector
    find_sections("Plan: rest", detector=detector)
    for unit in UNITS:
        short, long = seconds(unit, 100_000, detector), seconds(unit, 1_000_000, detector)
        print(f"{unit!r:36} {long / short:5.1f} times ({long:.2f} s)")
