from typing import Any

import click
from click.core import ParameterSource

import histozoo
from histozoo.cli.run import run
from histozoo.harness.keywords import ONLY_FOR_RUNS


@click.command(params=[each for each in run.params if each.name not in (*ONLY_FOR_RUNS, "suite", "out")])
@click.argument("suite", metavar="SUITE|RESULT")
@click.option("--out", metavar="MODEL", default="histozoo-model", show_default=True)
def fit(**arguments: Any) -> None:
    """Train one recipe on all the data, and save it for predict.

    Give a SUITE with the flags of run, or a RESULT: a row's folder, or a run's for its best row.

    \b
      histozoo fit classify --data patches/ -b resnet50 --out model
      histozoo fit histozoo-results --out model
    """
    source = click.get_current_context().get_parameter_source
    typed = {name: value for name, value in arguments.items() if source(name) != ParameterSource.DEFAULT}
    click.echo(histozoo.fit(**typed))
