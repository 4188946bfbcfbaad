"""Builds Click options and commands from the fields of a `Config` dataclass."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from lipreading.utils.options import Choice, Config, Flag, Float, Integer, OptionSpec, OptionType

_DEFAULT_SECTION = "Options"


class ConfigOption(click.Option):
    """The Click option for the field `name` of a `Config`."""

    def __init__(self, name: str, spec: OptionSpec) -> None:
        self.spec = spec
        flag = spec.get_flag(name)
        settings: dict[str, Any] = {"metavar": spec.metavar, "help": _format_help(spec)}
        if isinstance(spec.type, Flag):
            settings.update(is_flag=True, default=spec.default)
        elif spec.type.is_repeatable:
            settings.update(multiple=True, callback=self._parse_repeated)
        else:
            settings.update(type=_get_click_type(spec.type), default=spec.default)
        super().__init__([f"{flag}/{spec.negative_flag}" if spec.negative_flag else flag, name], **settings)

    def _parse_repeated(self, context: click.Context, parameter: click.Parameter, arguments: tuple[str, ...]) -> Any:
        try:
            return self.spec.type.parse_arguments(arguments)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None


class SectionedCommand(click.Command):
    """A command whose `--help` groups the options by their declared section."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {_DEFAULT_SECTION: []}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx) if isinstance(parameter, click.Option) else None
            if record:
                section = parameter.spec.section if isinstance(parameter, ConfigOption) else None
                sections.setdefault(section or _DEFAULT_SECTION, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def build_click_options(config_class: type[Config], names: Iterable[str] | None = None) -> list[click.Parameter]:
    """Return the Click options of `config_class`: those in `names`, or all of them."""
    specs = config_class.get_option_specs()
    return [ConfigOption(name, specs[name]) for name in (specs if names is None else names)]


def define_command(config_class: type[Config], **settings: Any) -> Callable[[Callable[..., Any]], click.Command]:
    """Return `click.command(**settings)` with the options of `config_class`, which the callback gets as keywords."""
    return click.command(cls=SectionedCommand, params=build_click_options(config_class), **settings)


def _format_help(spec: OptionSpec) -> str:
    if spec.default_text is None:
        return spec.help
    return f"{spec.help}  [default: {spec.default_text}]".lstrip()


def _get_click_type(option_type: OptionType) -> click.ParamType:
    """Return the Click type that shows the range of `option_type` in `--help`, and reports a usage error outside it."""
    match option_type:
        case Choice():
            return click.Choice(option_type.choices)
        case Integer(minimum=None, maximum=None):
            return click.INT
        case Float(minimum=None, maximum=None):
            return click.FLOAT
        case Integer():
            return click.IntRange(option_type.minimum, option_type.maximum, option_type.min_open, option_type.max_open)
        case Float():
            return click.FloatRange(
                option_type.minimum, option_type.maximum, option_type.min_open, option_type.max_open
            )
    return click.STRING
