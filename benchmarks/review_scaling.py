"""`run` on bags and the review server, at a usual size and at ten times it. All is synthetic."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from review_page import SCHEME, Server, new_run, slide_name, write_cohort

from histonote.cohorts.corrections_db import now, transaction
from histonote.io.bags import Bag, write_bag
from histonote.io.tables import write_table

DIAGNOSES = ("Squamous cell carcinoma.", "Adenocarcinoma, solid predominant.")
BAG_TILES, BAG_WIDTH = 50, 64


def note(number: int) -> str:
    text = f"DIAGNOSIS:\nLung: {DIAGNOSES[number % 2]}\n\nGROSS:\n" + "A lobe, inked. " * 100
    return json.dumps({"id": f"s{number}", "text": text}) + "\n"


def runs(folder: Path, slides: int) -> None:
    rng = np.random.default_rng(0)
    coords = np.array([(224 * at, 0) for at in range(BAG_TILES)])
    for number in range(slides):
        features = rng.normal(size=(BAG_TILES, BAG_WIDTH)).astype(np.float32)
        features[:10, number % 2] += 3
        write_bag(folder / f"bags/s{number}.h5", Bag(features, coords), {})
    (folder / "reports.jsonl").write_text("".join(map(note, range(slides))))
    options = ["--features", "bags", "--reports", "reports.jsonl", "-o", "out"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for kind in ("first run", "run again"):
        command = [sys.executable, "-m", "histonote", "run", *options]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, **quiet).pid, 0)
        assert status == 0
        seconds = usage.ru_utime + usage.ru_stime
        print(f"{slides:,} bags, {kind}: {seconds:.1f} CPU s, {usage.ru_maxrss >> 10} MiB")


def cpu_s(server: Server) -> float:
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def serve(title: str, folder: Path, requests: dict[str, list[tuple]], *options: str) -> None:
    """Each kind of request is a list of `(path, body, query)`, whose mean cost is printed."""
    with contextlib.ExitStack() as stack:
        server = Server(folder, stack, *options)
        print(f"{title}: starts in {cpu_s(server):.1f} CPU s")
        for kind, asked in requests.items():
            before = cpu_s(server)
            for path, body, query in asked:
                server.ask(path, body, **query)
            print(f"  {kind}: {1000 * (cpu_s(server) - before) / len(asked):.1f} ms")
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        print(f"  peak: {int(status.split('VmHWM:')[1].split()[0]) >> 10} MiB")


def cases(folder: Path, slides: int) -> None:
    """Three corrections of each slide, and ten times as many tiles in a heatmap as slides."""
    write_cohort(new_run(folder), slides)
    with transaction(folder) as database:
        for edit in range(1, 3 * slides + 1):
            row = (edit, slide_name(40 + edit % slides), "benchmark", now())
            database.execute("INSERT INTO edits VALUES (?, ?, ?, ?, 0, NULL)", row)
            database.execute("INSERT INTO changes VALUES (?, 'acinar', ?)", (edit, edit % 2))
    scores = np.random.default_rng(0).normal(size=(10 * slides, len(SCHEME.labels))).round(7)
    rows = [[224 * (at % 400), 224 * (at // 400), *row] for at, row in enumerate(scores.tolist())]
    for number in range(3):
        write_table(folder / f"tiles/{slide_name(number)}.csv", ["x", "y", *SCHEME.labels], rows)
    edit = {"author": "benchmark", "revision": 0, "changes": {"lusc": 1}}
    few = [{"slide": slide_name(number)} for number in range(40)]
    requests = {
        "worklist page": [("worklist", None, {})] * 40,
        "case": [("case", None, each) for each in few],
        "correction": [("case/correct", edit, each) for each in few],
        "first heatmap": [("slide/heatmap", None, each | {"label": "luad"}) for each in few[:3]],
        "next heatmap": [("slide/heatmap", None, each | {"label": "lusc"}) for each in few[:3]],
    }
    serve(f"{slides:,} slides, {3 * slides:,} edits, {10 * slides:,} tiles", folder, requests)


def notes(folder: Path, count: int) -> None:
    folder.mkdir()
    (corpus := folder / "notes.jsonl").write_text("".join(map(note, range(count))))
    requests = {
        "list page": [("notes", None, {})] * 20,
        "search": [("notes", None, {"search": "s12"})] * 20,
        "note": [("note", None, {"note": f"s{number}"}) for number in range(40)],
    }
    serve(f"{count:,} notes", folder, requests, "--notes", str(corpus), "--detector", "rules")


def main() -> None:
    jobs = {"runs": (runs, 300), "cases": (cases, 1_000), "notes": (notes, 10_000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=jobs, nargs="+", default=list(jobs))
    for name in parser.parse_args().only:
        job, size = jobs[name]
        for factor in (1, 10):
            with tempfile.TemporaryDirectory() as scratch:
                job(Path(scratch, name), size * factor)


if __name__ == "__main__":
    main()
