"""`lipreading serve`."""

import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from lipreading.cli.options import define_command
from lipreading.cli.output import escape_text, json_option, print_json, print_message
from lipreading.serving.config import ServeConfig

if TYPE_CHECKING:
    from lipreading.serving.server import Server


@define_command(ServeConfig, short_help="Serve the web app and the HTTP API.")
@click.argument("model", required=False)
@json_option
def serve(model: str | None, as_json: bool, **options: Any) -> None:
    """Serve MODEL, which is a profile, a run or an export, until Ctrl-C is pressed.

    The page at the printed address is an app that learns phrases from the camera and speaks them, or that shows the
    captions of a trained model. /docs describes the API. Without MODEL, the user's own profile is served, which is
    empty at first.
    """
    from lipreading.serving.server import start_server

    with start_server(model, ServeConfig(**options)) as server, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if server.caveat:
            print_message(server.caveat)
        if as_json:
            print_json(server.to_json())
        else:
            _print_address(server)
        server.wait()


def _print_address(server: Server) -> None:
    click.echo(f"Serving {escape_text(server.to_json()['model'])}")
    click.echo(f"Open {server.url}/{'?token=TOKEN' if server.requires_token else ''} in a browser. Ctrl-C stops it.")
