"""A small folder as `run` leaves it, and servers on it."""

import contextlib
import json
import subprocess
import sys

import numpy as np
from inputs import write_predictions, write_slide
from starlette.testclient import TestClient

from histonote.io.bags import Bag, write_bag
from histonote.io.tables import write_table
from histonote.predictions import Prediction
from histonote.reports.evidence import Evidence, FieldValue, LabelledReport, Reading, evidence_line
from histonote.review.corpus import Corpus
from histonote.review.guard import Access
from histonote.review.plain_folder import open_plain_folder
from histonote.review.run_folder import RunFolder, read_contents
from histonote.review.server import create_app
from histonote.review.session import Session
from histonote.review.workbench import Workbench
from histonote.scheme import Label, load_scheme

LUNG = load_scheme()
LEARNED = ("luad", "lusc", "solid")
MARKUP = '<script>document.title="ran"</script><img src=x onerror=alert(1)>'
ODD_ID = "=<b>a & ü #1"
REPORT = f"🫁🫁 CLINICAL HISTORY:\r\n{MARKUP}\r\n\r\nFINAL DIAGNOSIS:\r\n🔬 Solid adenocarcinoma.\r\nMargins free."  # noqa: E501
LEFT, RIGHT = (200, 60, 60), (60, 60, 200)

# Each slide's report, and the model's probability of luad.
SLIDES = {
    "agreed": ("luad", 0.97),
    "disputed": ("luad", 0.04),
    "mildly-disputed": ("lusc", 0.75),
    "unsure": ("", 0.55),
    ODD_ID: ("lusc", 0.01),
}


def span(words):
    return {"start": REPORT.index(words), "end": REPORT.index(words) + len(words)}


def write_run(folder):
    settings = {"scheme": LUNG.model_dump(), "ranks_only": []}
    (folder / "run.json").write_text(json.dumps({"format_version": 1, **settings}))
    files = [[name, "", "", "ok", ""] for name in SLIDES if name != "disputed"]
    files.append(["disputed", "disputed.tif", "disputed.h5", "ok", ""])
    files.append(["broken", "broken.svs", "", "error", "the file is cut short"])
    write_table(folder / "slides.csv", ["slide_id", "slide", "bag", "status", "message"], files)
    people = [[name, f"p{at}", SLIDES[name][0], "north"] for at, name in enumerate(SLIDES)]
    write_table(folder / "cohort.csv", ["slide_id", "patient_id", "report_id", "site"], people)
    write_scores(folder, {name: luad for name, (_, luad) in SLIDES.items()})
    _write_reports(folder)
    _write_imagery(folder)
    (folder / "report.html").write_text("<style>p { color: red }</style><p>AUC 0.9")
    return folder


def write_scores(folder, luad_by_slide, solid=0.9):
    predictions = []
    for name, luad in luad_by_slide.items():
        scores = {"luad": luad, "lusc": 1 - luad, "solid": luad * solid}
        calls = {label: score > 0.5 for label, score in scores.items()}
        predictions.append(Prediction(name, scores, calls, {"solid": solid}))
    write_predictions(folder / "predictions.csv", predictions, LEARNED, LUNG)


def _write_reports(folder):
    readings = {
        "luad": LUNG.implied({"solid": Label.PRESENT}),
        "lusc": LUNG.implied({"lusc": Label.PRESENT}),
    }
    rows = [
        [name, *map(readings.get(report, {}).get, LUNG.labels)]
        for name, (report, _) in SLIDES.items()
    ]
    write_table(folder / "cohort.uncorrected.csv", ["slide_id", *LUNG.labels], rows)
    headings = [span(title) | {"level": 1} for title in ("CLINICAL HISTORY", "FINAL DIAGNOSIS")]
    lines = [
        {"id": "lusc", "text": 'Squamous. {"id": "luad"} \ud83d', "headings": []},
        {"id": "luad", "text": REPORT, "headings": headings},
    ]
    (folder / "sections.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    evidence = tuple(
        Evidence(name, Label.PRESENT, *span(words).values(), "diagnosis", "", "stated", True)
        for name, words in [("solid", "Solid"), ("luad", "adenocarcinoma")]
    )
    fields = {"margins": FieldValue("negative", **span("Margins free"))}
    line = evidence_line(LabelledReport("luad", Reading(readings["luad"], evidence, fields=fields)))
    (folder / "labels.evidence.jsonl").write_text(line)


def _write_imagery(folder):
    """A slide of 1500 x 700 pixels: the left 600 speak for luad, the rest for lusc."""
    pixels = np.full((700, 1500, 3), RIGHT, np.uint8)
    pixels[:, :600] = LEFT
    write_slide(folder / "disputed.tif", pixels, mpp=0.25)
    coords = np.array([(x, y) for x in range(0, 1400, 200) for y in range(0, 600, 200)])
    details = {"slide_mpp": (0.5, 0.5), "tile_size_level0": (200, 200)}
    write_bag(folder / "disputed.h5", Bag(np.ones((len(coords), 2), np.float32), coords), details)
    luad = [(500 - x + y / 10) / 1000 for x, y in coords]
    rows = [[*xy, each, -each, 0] for xy, each in zip(coords.tolist(), luad, strict=True)]
    write_table(folder / "tiles/disputed.csv", ["x", "y", *LEARNED], rows)
    write_table(folder / "tiles/unsure.csv", ["x", "y", *LEARNED], rows)
    write_table(folder / "tiles/agreed.csv", ["row", *LEARNED], [[0, -1, 1, 0], [1, 2, -2, 0]])


def connect(folder, blind=False, lines=None):
    """A client of the application within this process, which has opened the printed address."""
    access, files = Access(), RunFolder(folder)
    if lines is not None:
        session = None
    elif files.record.exists():
        session = Session(files, blind, lambda: read_contents(files))
    else:
        plain = open_plain_folder(folder, None, {}, LUNG)
        session = Session(plain.home, blind, plain.read)
    corpus = Corpus(folder, session.reports if session else lines, "rules")
    client = TestClient(
        create_app(session and Workbench(session), corpus, access),
        f"http://127.0.0.1:8765{access.base}",
    )
    client.get(f"http://127.0.0.1:8765/?token={access.token}").raise_for_status()
    client.access = access
    return client


@contextlib.contextmanager
def serving(*arguments, cwd=None):
    """The real command in a process of its own. Gives the process and the printed address."""
    command = [sys.executable, "-m", "histonote", "review", "--port", "0", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=cwd, **pipes) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield process, address
        finally:
            process.kill()
