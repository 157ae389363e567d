"""The review server over HTTP: its worklist at two sizes, and its tiles beside OpenSlide's."""

import argparse
import contextlib
import http.client
import io
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
from pathlib import Path

import psutil
from openslide import OpenSlide
from openslide.deepzoom import DeepZoomGenerator

from histonote.io.tables import write_table
from histonote.predictions import Prediction, tabulate
from histonote.review.pixels import JPEG_QUALITY, TILE_PX
from histonote.scheme import Label, load_scheme

SCHEME = load_scheme()
PAGES, TILE_ROUNDS, TILES_A_ROUND = 60, 3, 60


class Server:
    def __init__(self, folder: Path, stack: contextlib.ExitStack, *options: str) -> None:
        command = [sys.executable, "-m", "histonote", "review", str(folder), "--port", "0"]
        command += options
        start = time.perf_counter()
        self.process = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        )
        stack.callback(self.process.kill)
        self._address = urllib.parse.urlsplit(self.process.stdout.readline().strip())
        self.start_s = time.perf_counter() - start
        self._connection = http.client.HTTPConnection(self._address.netloc)

    def ask(self, path: str, body: object = None, **query: object) -> bytes:
        url = f"/api/{path}?{self._address.query}&{urllib.parse.urlencode(query)}"
        method, sent = ("GET", None) if body is None else ("POST", json.dumps(body))
        self._connection.request(method, url, sent, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        assert response.status == 200, response.read()
        return response.read()

    def reconnect(self) -> None:
        """The server drops a connection that has been idle."""
        self._connection.close()


def milliseconds(work, *arguments, **keywords) -> float:
    start = time.perf_counter()
    work(*arguments, **keywords)
    return 1000 * (time.perf_counter() - start)


def new_run(folder: Path) -> Path:
    folder.mkdir()
    (folder / "run.json").write_text(
        json.dumps({"format_version": 1, "scheme": SCHEME.model_dump()})
    )
    return folder


def slide_name(number: int) -> str:
    return f"TCGA-{number % 40:02}-{number:05}-01Z-00-DX1.8f0c2a51-77d3-4b9e-a6f1-0c5d9e3b7a42"


def write_cohort(folder: Path, slides: int) -> None:
    chance, names = random.Random(0), list(SCHEME.labels)
    cohort, reports, predictions = [], [], []
    for number in range(slides):
        cohort.append([slide_name(number), f"P{number}", f"R{number}", f"site {number % 40}"])
        known = SCHEME.implied({chance.choice(names): Label.PRESENT})
        reports.append([slide_name(number), *map(known.get, names)])
        scores = {
            name: chance.betavariate(*((4, 1) if known.get(name) else (1, 4))) for name in names
        }
        calls = {name: score > 0.5 for name, score in scores.items()}
        predictions.append(Prediction(slide_name(number), scores, calls))
    write_table(folder / "cohort.csv", ["slide_id", "patient_id", "report_id", "site"], cohort)
    write_table(folder / "cohort.uncorrected.csv", ["slide_id", *names], reports)
    write_table(folder / "predictions.csv", *tabulate(predictions, names, SCHEME))


def page_ms(server: Server, kind: str, turn: int) -> float:
    queries = {
        "first page": {},
        "second page, by score": {"page": 1, "sort": "score:luad"},
        "a new search": {"search": ["tcga", "dx1", "site"][turn % 3]},
        "after a correction": {},
    }
    if kind == "after a correction":
        edit = {"author": "benchmark", "revision": 0, "changes": {"lusc": 1}}
        server.ask("case/correct", edit, slide=slide_name(turn))
    return milliseconds(server.ask, "worklist", **queries[kind])


def worklists(scratch: Path, sizes: list[int]) -> None:
    with contextlib.ExitStack() as stack:
        servers = []
        for size in sizes:
            write_cohort(folder := new_run(scratch / str(size)), size)
            servers.append(server := Server(folder, stack))
            memory = psutil.Process(server.process.pid).memory_info().rss / 2**20
            print(f"{size:,} slides: starts in {server.start_s:.1f} s, with {memory:.0f} MiB")
        for kind in ("first page", "second page, by score", "a new search", "after a correction"):
            turns = [[page_ms(each, kind, turn) for each in servers] for turn in range(PAGES)]
            small, large = map(statistics.median, zip(*turns, strict=True))
            print(f"  {kind}: {small:.2f} ms and {large:.2f} ms, {large / small:.2f} times")


def tile_ms(server: Server, name: str, path: Path, seed: int) -> list[tuple[float, float, float]]:
    """For each tile ours, OpenSlide's pixels, and their JPEG. Both begin with an empty cache."""
    server.reconnect()
    full_zoom = json.loads(server.ask("slide", slide=name))["full_zoom"]
    with OpenSlide(path) as slide:
        peer = DeepZoomGenerator(slide, TILE_PX, overlap=0)
        first = peer.level_count - 1 - full_zoom
        places = [
            (z, x, y)
            for z, (across, down) in enumerate(peer.level_tiles[first:])
            for x in range(across)
            for y in range(down)
        ]
        times = []
        for z, x, y in random.Random(seed).sample(places, min(len(places), TILES_A_ROUND)):
            ours = milliseconds(server.ask, "slide/tile", slide=name, z=z, x=x, y=y)
            start = time.perf_counter()
            tile = peer.get_tile(first + z, (x, y))
            pixels = 1000 * (time.perf_counter() - start)
            jpeg = milliseconds(tile.save, io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
            times.append((ours, pixels, jpeg))
    return times


def tiles(scratch: Path, paths: list[Path]) -> None:
    folder, rows = new_run(scratch / "slides"), []
    for path in paths:
        for turn in range(TILE_ROUNDS):  # under a new name, a slide is opened anew
            (folder / (name := f"{turn}-{path.name}")).symlink_to(path.absolute())
            rows.append([name, name])
    write_table(folder / "slides.csv", ["slide_id", "slide"], rows)
    with contextlib.ExitStack() as stack:
        server = Server(folder, stack)
        for path in paths:
            rounds = (tile_ms(server, f"{n}-{path.name}", path, n) for n in range(TILE_ROUNDS))
            times = [each for one in rounds for each in one]
            ours, pixels, jpeg = map(statistics.mean, zip(*times, strict=True))
            print(
                f"{path.name}: {ours:.1f} ms a tile; {ours / pixels:.2f} times get_tile "
                f"({pixels:.1f} ms), {ours / (pixels + jpeg):.2f} times that with its JPEG"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, nargs="*", help="slides that OpenSlide can open")
    parser.add_argument("--sizes", type=int, nargs=2, default=[100, 10_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        worklists(Path(scratch), options.sizes)
        if options.slides:
            tiles(Path(scratch), options.slides)


if __name__ == "__main__":
    main()
