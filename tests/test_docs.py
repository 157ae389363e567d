"""The manual's links lead somewhere, and its examples are of today's product."""

import re
import shlex
from pathlib import Path

import click
import pytest

from histonote.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("src/**/*.md")]


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [(page, code) for page in PAGES for code in pattern.findall(page.read_text())]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")

    assert broken == []


def test_every_command_line_parses():
    lines = [line for _, code in blocks("sh") for line in code.replace("\\\n", "").splitlines()]
    examples = [shlex.split(line, comments=True) for line in lines if line.startswith("histonote ")]
    assert len(examples) > 30

    for _, *words in examples:
        command, context = main, click.Context(main)
        while isinstance(command, click.Group):
            command = command.get_command(context, words.pop(0))
        command.make_context(" ".join(words), words)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "1 EXAM\n2 Lungs\n1 PLAN\n"),
        ("docs/notes.md", "physical_exam ['Lungs']\nplan []\n[('physical_exam', '29545-1'), "),
    ],
)
def test_python_examples_print_what_they_say(page, printed, capsys):
    for place, code in blocks("python"):
        if place == ROOT / page:
            exec(code, {})

    assert capsys.readouterr().out.startswith(printed)
