"""Programs and scripts written against a release keep working. `interface.txt` is the promise."""

import dataclasses
import inspect
import typing
from pathlib import Path

import click
import pandas
import pytest
from released.interface import commands, describe

import histonote

PUBLIC = {name: getattr(histonote, name) for name in histonote.__all__}


def lines_of(interface):
    return {(heading, line) for heading, lines in interface.items() for line in ["", *lines]}


def promised():
    blocks = Path(__file__).with_name("interface.txt").read_text().strip().split("\n\n")
    parsed = ([line.strip() for line in block.splitlines()] for block in blocks)
    return lines_of({heading: lines for heading, *lines in parsed})


def test_nothing_that_was_promised_is_gone_or_changed():
    assert sorted(promised() - lines_of(describe())) == []


def hints_of(value):
    return typing.get_type_hints(value, localns={"pandas": pandas})


def classes_in(hint):
    if isinstance(hint, list):
        return {kind for each in hint for kind in classes_in(each)}
    own = {hint} if inspect.isclass(hint) else set()
    return own | classes_in(list(typing.get_args(hint)))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_documented_and_a_function_has_public_types(name):
    value = PUBLIC[name]
    hints = {key: hint for key, hint in hints_of(value).items() if key[0] != "_"}
    ours = {kind for kind in classes_in([*hints.values()]) if "histonote" in kind.__module__}

    assert not inspect.getdoc(value).startswith(f"{name}(")  # as a dataclass without one has
    if inspect.isfunction(value):
        assert ours <= set(PUBLIC.values())
        assert hints.keys() == {*inspect.signature(value).parameters, "return"}
    if dataclasses.is_dataclass(value):
        assert value.__dataclass_params__.frozen


def test_every_error_has_the_one_base():
    errors = [each for each in PUBLIC.values() if inspect.isclass(each)]
    errors = [each for each in errors if issubclass(each, BaseException)]

    assert {each for each in errors if not issubclass(each, histonote.HistonoteError)} == set()


@pytest.mark.parametrize(("name", "command"), commands())
def test_help_has_an_example_and_explains_each_option(name, command):
    options = [each for each in command.params if isinstance(each, click.Option)]

    assert f"Example: {name}" in command.epilog
    assert [each.name for each in options if not each.help] == []
