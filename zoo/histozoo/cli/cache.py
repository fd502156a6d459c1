import click

from histozoo.engine import cache as engine_cache


def _size(entries: list[engine_cache.Entry]) -> str:
    return f"{sum(entry.size_bytes for entry in entries) / 1e6:,.1f} MB"


@click.group()
def cache() -> None:
    """Look at or prune cached features and graphs. HISTOZOO_CACHE moves them."""


@cache.command()
def info() -> None:
    """Show where the cache is and what it holds."""
    entries = engine_cache.entries()
    click.echo(f"{engine_cache.root()}: {_size(entries)}")
    for area in engine_cache.AREAS:
        own = [entry for entry in entries if entry.folder.parent.name == area]
        click.secho(f"{area}: {_size(own)}", bold=True)
        for entry in own:
            click.echo(f"{_size([entry]):>12}  used {entry.unused_days:3.0f} days ago  {entry.name}")


@cache.command()
@click.option("--older-than", type=click.FloatRange(0), default=30, show_default=True, metavar="DAYS")
@click.option(
    "--max-gb", type=click.FloatRange(0), help="Then remove the least recently used, down to this size."
)
@click.option("--all", "everything", is_flag=True, help="Empty the cache.")
def prune(older_than: float, max_gb: float | None, everything: bool) -> None:
    """Remove what has not been used lately. Results are never touched."""
    removed = engine_cache.prune(
        0 if everything else older_than, float("inf") if max_gb is None else max_gb * 1e9
    )
    click.echo(f"Removed {len(removed)} entries, {_size(removed)}. {_size(engine_cache.entries())} remain.")
