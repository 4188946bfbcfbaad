"""Writes docs/cli-reference.md and docs/api-reference.md from the commands and signatures. Run it as `make docs`."""

import dataclasses
import inspect
import re
import textwrap
from annotationlib import Format
from pathlib import Path
from typing import Any

import click

import lipreading.api
import trainer.api
from lipreading.cli.main import program

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
_LINE_WIDTH = 120
_GENERATED_NOTICE = "`make docs` generates this page from the source."
_MODULE_PREFIX = re.compile(r"\b(?:[a-z_]\w*\.)+(?=[A-Za-z])")
_FORWARD_REFERENCE = re.compile(r"ForwardRef\('([^']*)'[^)]*\)")


def render_cli_reference() -> str:
    sections = [f"# Command reference\n\n{_GENERATED_NOTICE}"]
    parent = click.Context(program, info_name="lipreading", terminal_width=_LINE_WIDTH, show_default=True)
    for name in sorted(program.list_commands(parent)):
        command = program.get_command(parent, name)
        assert command is not None
        sections.append(f"## {name}\n\n```\n{command.get_help(click.Context(command, parent, name))}\n```")
    return "\n\n".join(sections) + "\n"


def render_api_reference() -> str:
    sections = [f"# API reference\n\n{_GENERATED_NOTICE} [Python API](python.md) has examples."]
    documented: list[Any] = []
    for module in (lipreading.api, trainer.api):
        sections.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            member = getattr(module, name)
            if member not in documented:
                documented.append(member)
                source = _format_class(member) if inspect.isclass(member) else _format_function(name, member)
                sections.append(f"### {name}\n\n```python\n{source}\n```")
    return "\n\n".join(sections) + "\n"


def _format_class(cls: type) -> str:
    bases = f"({cls.__bases__[0].__name__})" if issubclass(cls, BaseException) else ""
    body = [_format_docstring(cls)]
    if dataclasses.is_dataclass(cls):
        body += [f"{field.name}: {_format_annotation(field.type)}" for field in dataclasses.fields(cls)]
    else:
        for name, member in vars(cls).items():
            if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
                body.append(_format_function(name, member))
    return f"class {cls.__name__}{bases}:\n" + textwrap.indent("\n".join(filter(None, body)), "    ")


def _format_function(name: str, function: Any) -> str:
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        text = parameter.name
        if parameter.annotation is not parameter.empty:
            text += f": {_format_annotation(parameter.annotation)}"
        if parameter.default is not parameter.empty:
            text += f" = {parameter.default!r}"
        parameters.append(text)
    return_type = _format_annotation(signature.return_annotation)
    header = f"def {name}({', '.join(parameters)}) -> {return_type}:"
    if len(header) > _LINE_WIDTH:
        header = f"def {name}(\n" + "".join(f"    {text},\n" for text in parameters) + f") -> {return_type}:"
    return header + "\n" + textwrap.indent(_format_docstring(function) or "...", "    ")


def _format_annotation(annotation: Any) -> str:
    return _MODULE_PREFIX.sub("", _FORWARD_REFERENCE.sub(r"\1", inspect.formatannotation(annotation)))


def _format_docstring(member: Any) -> str:
    docstring = inspect.cleandoc(member.__doc__ or "")
    return f'"""{docstring}"""' if docstring else ""


PAGES = {"cli-reference.md": render_cli_reference, "api-reference.md": render_api_reference}

if __name__ == "__main__":
    for filename, render_page in PAGES.items():
        (DOCS_DIRECTORY / filename).write_text(render_page(), "utf-8")
