"""The manual's links lead somewhere, and it speaks of today's product."""

import re

import click
from docs.manual import PAGES, ROOT, command_lines

import histonote
from histonote.cli import main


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
    examples = [words for page in PAGES for words in command_lines(page)]
    assert len(examples) > 30

    for words in examples:
        command, context = main, click.Context(main)
        while isinstance(command, click.Group):
            command = command.get_command(context, words.pop(0))
        command.make_context(" ".join(words), words)


def test_every_public_name_is_in_the_reference():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text()))

    assert set(histonote.__all__) - named == set()


def test_every_module_and_script_that_is_named_exists():
    named = {
        (page.name, path)
        for page in PAGES
        for path in re.findall(r"[` ]((?:\w+/)+\w+\.(?:py|toml|txt))\b", page.read_text())
    }
    places = (ROOT, ROOT / "src/histonote")

    assert len(named) > 20
    assert [each for each in named if not any((at / each[1]).exists() for at in places)] == []
