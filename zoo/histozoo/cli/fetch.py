import click


@click.command()
def fetch() -> None:
    raise NotImplementedError
