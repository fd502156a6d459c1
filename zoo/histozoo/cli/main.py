"""The `histozoo` command. Exit status: 0 done, 1 some rows failed, 2 bad input."""

import gc
import logging
import sys
from typing import Any

import click

from histozoo.api.errors import InputError
from histozoo.cli.audit import audit
from histozoo.cli.cache import cache
from histozoo.cli.compare import compare
from histozoo.cli.demo import demo
from histozoo.cli.embed import embed
from histozoo.cli.fetch import fetch
from histozoo.cli.fit import fit
from histozoo.cli.leaderboard import leaderboard
from histozoo.cli.list import list_plugins
from histozoo.cli.plugin import plugin
from histozoo.cli.predict import predict
from histozoo.cli.run import run
from histozoo.data.files import is_disk_full


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("histozoo"), logging.StreamHandler()
        log.addHandler(handler)
        log.setLevel(logging.INFO if sys.stderr.isatty() else logging.WARNING)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (InputError, OSError) as error:
            way_out = "\nMake room, then run the same command again to go on from here."
            click.echo(f"Error: {error}{way_out * is_disk_full(error)}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("\nStopped. Run the same command again to go on from here.", err=True)
            ctx.exit(130)
        finally:
            log.removeHandler(handler)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="histozoo")
def cli() -> None:
    """Benchmark backbones, strategies and heads on labelled histopathology patches and slides."""


for command in (
    demo,
    run,
    fit,
    predict,
    audit,
    embed,
    list_plugins,
    leaderboard,
    compare,
    fetch,
    plugin,
    cache,
):
    cli.add_command(command)


def main() -> None:
    # Importing the scientific libraries makes a million objects and next to no garbage. Searching
    # them for cycles, on the way in and again at exit, took about a fifth of a short run.
    gc.set_threshold(100_000)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        cli(prog_name="histozoo")
    finally:
        if "triton" not in sys.modules:  # which would report what is frozen as leaks
            gc.freeze()
