"""`--config FILE.toml`, which has a section of options for each command. The command line takes precedence."""

import math
import tomllib
from collections.abc import Callable
from typing import Any

import click

from lipreading.cli.options import ConfigOption
from lipreading.errors import InvalidArgumentError, InvalidInputError, LipreadingError
from lipreading.utils.options import DelimitedText, format_suggestion

_MAX_FILE_BYTES = 2**24
_LIST_METAVARS = ("WHICH", "A,B")  # Options with these metavars accept a TOML array as a comma-separated list.


def add_config_option(command: click.Command, load_commands: Callable[[], dict[str, click.Command]]) -> None:
    """Add `--config` to `command` unless it has it. `load_commands` returns every command that a file may name."""

    def load_defaults(context: click.Context, parameter: click.Parameter, path: str | None) -> None:
        if path is not None:
            context.default_map = _read_sections(path, load_commands()).get(str(command.name), {})

    if any(parameter.name == "config" for parameter in command.params):
        return
    option = click.Option(
        ["--config"],
        metavar="FILE.toml",
        help=f"Read options from the [{command.name}] section of this file.",
        is_eager=True,
        expose_value=False,
        callback=load_defaults,
    )
    command.params.append(option)


def _read_sections(path: str, commands: dict[str, click.Command]) -> dict[str, dict[str, Any]]:
    """Return the parameter values of each section of the file at `path`.

    Every section is validated, so that an error in [train] is reported before a long extraction starts.
    """
    from lipreading.storage.location import Location
    from lipreading.storage.text_file import read_text_file

    location = Location.parse(path)
    text = read_text_file(location, "--config:", _MAX_FILE_BYTES)
    try:
        sections = tomllib.loads(text)
        for name, section in sections.items():
            if not isinstance(section, dict):
                raise InvalidInputError(f"{name!r} is in no section. Move it under its command, such as [extract].")
            if name not in commands:
                raise InvalidInputError(f"[{name}] is not a command.{format_suggestion(name, commands)}")
        return {name: _parse_section(commands[name], section) for name, section in sections.items()}
    except tomllib.TOMLDecodeError as error:
        raise InvalidInputError(f"{location} is not TOML: {error}.") from None
    except LipreadingError as error:
        raise InvalidInputError(f"{location}: {error}") from None


def _parse_section(command: click.Command, section: dict[str, Any]) -> dict[str, Any]:
    """Return the values of `section` by parameter name, for use as the `default_map` of `command`."""
    parameters = {
        spelling.lstrip("-").replace("_", "-"): parameter
        for parameter in command.params
        for spelling in (*parameter.opts, *parameter.secondary_opts)
        if parameter.expose_value
    }
    values: dict[str, Any] = {}
    for key, value in section.items():
        spelling = key.replace("_", "-")
        parameter = parameters.get(spelling)
        if parameter is None:
            raise InvalidInputError(f"[{command.name}] has no key {key!r}.{format_suggestion(spelling, parameters)}")
        if parameter.name in values:
            raise InvalidInputError(f"[{command.name}] specifies {key!r} twice, in different spellings. Remove one.")
        argument = _convert_to_argument(parameter, f"{key} in [{command.name}]", value)
        is_negative_flag = f"--{spelling}" in parameter.secondary_opts
        values[str(parameter.name)] = not argument if is_negative_flag else argument
    return values


def _convert_to_argument(parameter: click.Parameter, name: str, value: Any) -> Any:
    """Return the TOML `value` in the form that Click receives from the command line for `parameter`."""
    if not parameter.multiple and parameter.nargs == 1:
        parsed = _parse_value(parameter, name, value)
        return parsed if isinstance(parsed, bool) else str(parsed)
    if isinstance(value, dict):
        value = [f"{key}={item!r}" for key, item in value.items()]
    items = value if isinstance(value, list) else [value]
    return [_parse_value(parameter, name, item) for item in items]


def _parse_value(parameter: click.Parameter, name: str, value: Any) -> Any:
    """Return `value` converted by the type of `parameter`. `name` identifies the key in an error message."""
    delimiter = _get_list_delimiter(parameter)
    if delimiter and isinstance(value, list):
        value = delimiter.join(map(str, value))
    if isinstance(value, list | dict):
        raise InvalidArgumentError(f"Invalid value for {name}: expected one value, got {value!r}.")
    try:
        parsed = parameter.type(str(value))  # Parse the text form, so that 2.5 is not truncated to 2.
    except (click.BadParameter, ValueError, TypeError) as error:
        raise InvalidArgumentError(f"Invalid value for {name}: {error}") from None
    if isinstance(parsed, float) and math.isnan(parsed):
        raise InvalidArgumentError(f"Invalid value for {name}: expected a number, got nan.")
    return parsed


def _get_list_delimiter(parameter: click.Parameter) -> str | None:
    if isinstance(parameter, ConfigOption) and isinstance(parameter.spec.type, DelimitedText):
        return parameter.spec.type.delimiter
    return "," if parameter.metavar in _LIST_METAVARS else None
