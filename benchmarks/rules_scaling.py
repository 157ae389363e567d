"""The rules' time on a megabyte of awkward text, over that on a tenth of it. Linear gives 10."""

import timeit

from histonote import find_headings

UNITS = [
    "word ",
    ":",
    "a: ",
    "Plan: ",
    "plan: ",
    "\n",
    " ",
    "A",
    "Plan:\n",
    "PLAN\n\n",
    "# A\n",
    "-",
]


def seconds(unit: str, length: int) -> float:
    note = unit * (length // len(unit))
    return min(timeit.repeat(lambda: find_headings(note), number=1, repeat=3))


if __name__ == "__main__":
    for unit in UNITS:
        short, long = seconds(unit, 100_000), seconds(unit, 1_000_000)
        print(f"{unit!r:12} {long / short:5.1f} times ({long:.2f} s)")
