"""The command line: the only code that prints. Commands import their work when they run."""

import os

import click

from histonote import __version__
from histonote.cli.demo import demo
from histonote.cli.evaluate import evaluate
from histonote.cli.extract import extract
from histonote.cli.predict import predict
from histonote.cli.sections import sections
from histonote.cli.train import train


@click.group(
    commands=[demo, extract, train, predict, evaluate, sections],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="histonote")
def main() -> None:
    """Lung pathology from slides and clinical notes. A research tool, not a medical device.

    Exit status: 0 all done; 1 some inputs failed and the rest are done; 2 nothing could be done.
    """
    # Left alone, torch's idle threads spin. That is somewhat quicker on a machine of its own, but
    # several times slower as soon as another job wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
