"""The command line: the only code that prints. Commands import their work when they run."""

import importlib
import os

import click

from histonote import __version__

# Each command is the function of its name in the module beside it.
COMMANDS = {
    "demo": "pipeline",
    "run": "pipeline",
    "review": "review",
    "sections": "notes",
    "titles": "notes",
    "tagger": "tagger",
    "label": "reports",
    "cohort": "cohorts",
    "audit": "cohorts",
    "extract": "slides",
    "train": "models",
    "predict": "models",
    "regions": "regions",
    "calibrate": "models",
    "share": "models",
    "evaluate": "evaluation",
    "ablate": "evaluation",
    "fetch": "slides",
}


class _Commands(click.Group):
    """Imports only the command that runs, and lists them in the order of the work."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}"), cmd_name
        )
        return command


@click.group(
    cls=_Commands,
    epilog="Example: histonote demo demo-output/",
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
