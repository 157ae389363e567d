import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from histonote.cli import main
from histonote.evaluation import report
from histonote.slides.encoders.catalogue import Encoder
from histonote.slides.encoders.load import LOADERS
from histonote.slides.watchdog import Child

# As the command line does. Spinning threads make small trainings crawl on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def run():
    """Run the command line. An exception that would be a traceback fails the test."""
    return lambda *args: CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def colour_encoder(monkeypatch):
    """In place of the ResNet: a tile's features are its mean red, green and blue, 0 to 255."""

    def load(source, fast, tile_px):
        arithmetic = "int8" if fast else "float32"
        return Encoder(lambda tiles: tiles.mean(axis=(1, 2)).astype("float32"), 1, arithmetic)

    monkeypatch.setitem(LOADERS, "resnet18", load)
    # The work stays in this process, which is quicker and sees the test's other patches.
    monkeypatch.setattr(Child, "call", lambda self, work, progress, patience_s: work(progress))


@pytest.fixture
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside this checkout")
    return folder


@pytest.fixture
def without_plots(monkeypatch):
    """Drawing takes half of a small run's time, and has its own tests."""
    monkeypatch.setattr(report, "draw", lambda evaluation, *forms: {})
