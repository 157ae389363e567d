"""Describes the public Python API and the command line. `python interface.py` prints that."""

import enum
import inspect
import re

import click

import histonote
from histonote.cli import main


def describe():
    """A heading for each function, class and command, and below it a line for each promise."""
    python = dict(_of_name(name, getattr(histonote, name)) for name in histonote.__all__)
    return python | {
        name: [line for parameter in command.params for line in _spellings(parameter)]
        for name, command in commands()
    }


def _of_name(name, value):
    if inspect.isclass(value):
        return f"class {name}", _members(value)
    signature = inspect.signature(value)
    returned = inspect.formatannotation(signature.return_annotation)
    return f"def {name}", [*_parameters(signature), f"returns {_unqualified(returned)}"]


def _unqualified(annotation):
    return re.sub(r"(?:\w+\.)+", "", annotation)


def _parameters(signature):
    for place, each in enumerate(signature.parameters.values(), start=1):
        where = "keyword" if each.kind is each.KEYWORD_ONLY else f"argument {place}"
        default = getattr(each.default, "__name__", repr(each.default))
        yield f"{where} {each.name}" + ("" if each.default is each.empty else f" = {default}")


def _members(kind):
    if issubclass(kind, enum.Enum):
        return [f"{each.name} = {each.value!r}" for each in kind]
    ours = [base for base in kind.__mro__ if base.__module__.startswith("histonote")]
    names = [name for base in ours for name in (*inspect.get_annotations(base), *vars(base))]
    bases = [base.__name__ for base in ours[1:] if base.__name__ in histonote.__all__]
    return [
        *(f"is a {base}" for base in bases),
        *(
            f"{name}()" if inspect.isfunction(getattr(kind, name, None)) else name
            for name in dict.fromkeys(names)
            if not name.startswith("_")
        ),
    ]


def commands(command=main, name="histonote"):
    """Each command with its whole name, such as "histonote tagger train"."""
    found = [(name, command)]
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            found += commands(command.get_command(context, each), f"{name} {each}")
    return found


def _spellings(parameter):
    facts = parameter.to_info_dict()
    is_option = isinstance(parameter, click.Option)
    words = [*parameter.opts, *parameter.secondary_opts] if is_option else [parameter.name.upper()]
    traits = {
        "flag": facts.get("is_flag"),
        "repeatable": parameter.multiple or parameter.nargs == -1,
        "required": parameter.required,
        f"default {facts['default']}": str(facts["default"]) not in ("None", "False", "()"),
    }
    yield ", ".join([" ".join(words), *(trait for trait, holds in traits.items() if holds)])
    for choice in facts["type"].get("choices", ()):
        yield f"{words[-1]} {choice}"


def as_text(interface):
    return "\n".join(
        heading + "\n" + "".join(f"    {line}\n" for line in lines)
        for heading, lines in interface.items()
    )


if __name__ == "__main__":
    print(as_text(describe()), end="")  # noqa: T201
