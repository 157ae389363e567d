"""What `label` costs: time beside `sections` or an older release, memory, and growth."""

import argparse
import functools
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sections_memory import measure

from histonote import label_text

HISTONOTE = [sys.executable, "-m", "histonote"]
AWKWARD = (
    "a",
    "1.",
    " ",
    "_",
    "[ ",
    "Page 1\n",
    "diagnosis ",
    "no solid, ",
    "solid or ",
    "solid 1% ",
    "negative for suspicious for adenocarcinoma or ",
    "ADDENDUM: benign.\n",
    "metastatic colon ",
    "A. Lung, wedge: adenocarcinoma, 2 cm.\nB. Node: negative.\n",
    "egfr ",
    "margin ",
    "pT1 ",
    "GROSS: A1 tumor, ",
    "Lung, biopsy: acinar adenocarcinoma 60%. ",
)


def write_reports(data, path, count, chars):
    with (data / "tcga_lung/reports.jsonl").open(encoding="utf-8") as file:
        texts = [row["text"][:chars] for row in map(json.loads, file)]
    with path.open("w") as file:
        for number, text in zip(range(count), itertools.cycle(texts)):
            file.write(json.dumps({"id": f"report-{number}", "text": text}) + "\n")


def cpu_seconds(command, source=None):
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True, env=environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def speed(path, output, detector, against):
    options = [path, "--detector", detector, "--workers", "1", "-o"]
    ours = [*HISTONOTE, "label", *options, output]
    other = [*HISTONOTE, "label" if against else "sections", *options, output.with_stem("other")]
    runs = [(cpu_seconds(ours), cpu_seconds(other, against)) for _ in range(3)]
    label, baseline = map(min, zip(*runs, strict=True))
    name = against or "sections"
    print(f"label {label:.1f} s, {name} {baseline:.1f} s: {label / baseline:.2f} times")


def memory(path, output, detector, workers):
    # The function, as the command prints a summary of no fixed length.
    call = f"label({str(path)!r}, {str(output)!r}, detector={detector!r}, workers={workers})"
    run = measure([sys.executable, "-c", f"from histonote import label; {call}"], lines=0)
    early = max(run.megabytes[: len(run.megabytes) // 10 + 1])
    print(f"{max(run.megabytes):.0f} MB; in the first tenth, {early:.0f} MB")


def growth():
    label_text("", detector="rules")
    for unit in AWKWARD:
        seconds = []
        for length in (20_000, 200_000):
            started = time.process_time()
            label_text(unit * (length // len(unit)), detector="rules")
            seconds.append(time.process_time() - started)
        print(f"{unit!r:50}{seconds[1]:6.2f} s, {seconds[1] / seconds[0]:4.1f} times a tenth of it")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=("speed", "memory", "growth"))
    parser.add_argument("--reports", type=int, help="by default 939 for speed, 100,000 for memory")
    parser.add_argument("--chars", type=int, help="cut each report to this length")
    parser.add_argument("--detector", default="builtin")
    parser.add_argument(
        "--workers", type=int, default=2, help="for memory; the most started unasked"
    )
    parser.add_argument("--against", type=Path, help="another release's src folder, for speed")
    args = parser.parse_args()
    if args.what == "growth":
        return growth()
    with_workers = functools.partial(memory, workers=args.workers)
    beside = functools.partial(speed, against=args.against)
    job, count = {"speed": (beside, 939), "memory": (with_workers, 100_000)}[args.what]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reports.jsonl")
        write_reports(args.data, path, args.reports or count, args.chars)
        return job(path, Path(folder, "output.csv"), args.detector)


if __name__ == "__main__":
    main()
