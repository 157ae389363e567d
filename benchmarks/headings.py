"""Exact-span precision, recall and F1 of the rules, on JSON Lines whose rows have `headings`."""

import argparse
import json
from pathlib import Path

from histonote import find_headings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gold", type=Path, nargs="+")
    parser.add_argument("--split", help="score only the rows of this split")
    parser.add_argument("--titles-only", action="store_true", help="score level 1 alone")
    args = parser.parse_args()
    levels = (1,) if args.titles_only else (1, 2)
    for path in args.gold:
        with path.open(encoding="utf-8") as file:
            rows = [row for row in map(json.loads, file) if row.get("headings") is not None]
        rows = [row for row in rows if args.split in (None, row.get("split"))]
        hits = found = wanted = 0
        for row in rows:
            ours = {(h.start, h.end, h.level) for h in find_headings(row["text"])}
            gold = {(h["start"], h["end"], h["level"]) for h in row["headings"]}
            ours, gold = ({span for span in spans if span[2] in levels} for spans in (ours, gold))
            hits, found, wanted = hits + len(ours & gold), found + len(ours), wanted + len(gold)
        print(
            f"{path}: {len(rows)} notes, {wanted} headings, precision {hits / found:.3f}, "
            f"recall {hits / wanted:.3f}, F1 {2 * hits / (found + wanted):.3f}"
        )


if __name__ == "__main__":
    main()
