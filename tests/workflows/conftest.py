import pytest

from histonote.evaluation import report


@pytest.fixture
def without_plots(monkeypatch):
    """Drawing takes half of a small run's time, and has its own tests."""
    for name in ("roc_plot", "calibration_plot"):
        monkeypatch.setattr(report, name, lambda rankings: None)
