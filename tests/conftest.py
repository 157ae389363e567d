from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings
from torch import nn

from histonote.cli import main
from histonote.slides import defaults, encoders

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def run():
    """Run the command line. An exception that would be a traceback fails the test."""
    return lambda *args: CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def colour_encoder(monkeypatch):
    """In place of the ResNet: a tile's features are its mean red, green and blue, 0 to 255."""
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    nn.init.eye_(network[2].weight)
    nn.init.zeros_(network[2].bias)
    encoder = encoders.Encoder(network, (0, 0, 0), (1 / 255,) * 3)
    monkeypatch.setitem(encoders.ENCODERS, defaults.ENCODER, lambda: encoder)


@pytest.fixture
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside this checkout")
    return folder
