"""Flags that several commands take."""

import logging
from typing import Any, get_args

import click

from histozoo.api.records import Device, Precision
from histozoo.api.tiling import TissueRule


def _be_verbose(context: click.Context, flag: click.Parameter, is_set: bool) -> None:
    if is_set:
        logging.getLogger("histozoo").setLevel(logging.DEBUG)


verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_be_verbose,
    help="Say what is computed, and give the tracebacks of what fails.",
)
plugin_option = click.option(
    "--plugin", multiple=True, metavar="FILE", help="A Python file of plugins, with no package around it."
)
group_option = click.option(
    "--group-from", metavar="REGEX", help="Reads each sample's group (patient) from its path."
)
outlines_option = click.option(
    "--outlines", default="", metavar="A,B", help="The names of the outlines that mark lesions."
)
mask_classes_option = click.option(
    "--mask-classes", default="", metavar="1=A,2=B", help="The class of each value in fields' masks."
)


def _scale(text: str) -> float | str:
    try:
        return text if text == "native" else float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{text!r} is no number of µm a pixel.") from None


def tiling_options(command: Any) -> Any:
    options = (
        click.option(
            "--mpp", type=_scale, metavar="M", help="µm/px to read slides at, or native.  [usually 0.5]"
        ),
        click.option(
            "--patch-px", type=int, metavar="N", help="A patch's side at that scale.  [usually 224]"
        ),
        click.option("--stride-px", type=int, metavar="N", help="From one patch to the next, at that scale."),
        click.option(
            "--slide-mpp", type=_scale, metavar="M", help="The µm/px of slides that do not state it."
        ),
        click.option(
            "--tissue", type=click.Choice(get_args(TissueRule)), help="How tissue is told from glass."
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def hardware_options(command: Any) -> Any:
    for flag, kind, help in (
        ("--device", Device, "auto takes a GPU where there is one."),
        ("--precision", Precision, "auto takes 16 bits where they are native and agree with fp32."),
    ):
        command = click.option(flag, type=click.Choice(get_args(kind)), default="auto", help=help)(command)
    return command
