"""The `lipreading` program. This is the only module that converts exceptions into error messages."""

import os
import sys
from importlib.metadata import entry_points
from typing import NoReturn

import click

from lipreading.cli.align import align
from lipreading.cli.config_file import add_config_option
from lipreading.cli.demo import demo
from lipreading.cli.doctor import doctor
from lipreading.cli.enroll import enroll
from lipreading.cli.extract import extract
from lipreading.cli.listen import listen
from lipreading.cli.output import INTERRUPTED_EXIT_CODE
from lipreading.cli.predict import predict
from lipreading.cli.review import preview, review
from lipreading.cli.serve import serve
from lipreading.cli.status import status
from lipreading.errors import LipreadingError

_ENTRY_POINT_GROUP = "lipreading.commands"


class _PluginGroup(click.Group):
    """A command group that also loads the commands of other packages, such as the trainer, from entry points."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *(entry_point.name for entry_point in entry_points(group=_ENTRY_POINT_GROUP))]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command = self.commands.get(cmd_name) or _load_plugin_command(cmd_name)
        if command:
            add_config_option(command, _load_commands)
        return command


@click.group(
    cls=_PluginGroup,
    commands=[align, extract, status, preview, review, enroll, predict, listen, serve, doctor, demo],
    context_settings={"show_default": True},
)
@click.version_option(package_name="lipreading")
def program() -> None:
    """Build datasets from talking-face videos, and train and run visual speech recognition models."""


def main(command: click.Command = program) -> NoReturn:
    """Run `command` on `sys.argv` and exit. An expected error is printed without a traceback."""
    if command is not program:
        add_config_option(command, _load_commands)
    try:
        sys.exit(command.main(standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        hint = f"\nSee `{error.ctx.command_path} --help`." if error.ctx else ""
        _exit_with_error(error.format_message() + hint, error.exit_code)
    except click.Abort:
        _exit_with_error("Interrupted. Run the same command to resume.", INTERRUPTED_EXIT_CODE)
    except Exception as error:
        from lipreading.storage.errors import describe_error, is_io_error  # It imports fsspec, which slows --help.

        is_expected = isinstance(error, LipreadingError) or is_io_error(error)
        if not is_expected or os.environ.get("LIPREADING_TRACEBACK"):
            raise
        _exit_with_error(describe_error(error), 1)


def _load_plugin_command(name: str) -> click.Command | None:
    for entry_point in entry_points(group=_ENTRY_POINT_GROUP, name=name):
        return entry_point.load()
    return None


def _load_commands() -> dict[str, click.Command]:
    context = click.Context(program)
    commands = {name: program.get_command(context, name) for name in program.list_commands(context)}
    return {name: command for name, command in commands.items() if command}


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(exit_code)
