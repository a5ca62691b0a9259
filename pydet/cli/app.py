"""Joins the commands. Each has a module of its name, which imports torch only when the command runs."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from pydet.cli import (
    anchors,
    compare,
    convert,
    data,
    demo,
    export,
    info,
    models,
    predict,
    propose,
    train,
    val,
)
from pydet.errors import InputError

# Plain help, since importing rich would take most of the time that --help needs.
app = typer.Typer(
    rich_markup_mode=None,
    help="Train detectors, and find objects in pictures.",
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _checking_the_gpu(command: Callable[..., int]) -> Callable[..., int]:
    """A user who has not chosen a device hears of a GPU that cannot be used, before any work starts."""

    @wraps(command)
    def checked(**options: Any) -> int:
        from pydet.cli.hardware import warn_of_unusable_gpu

        if options.get("device") is None:
            warn_of_unusable_gpu()
        return command(**options)

    return checked


for command in (
    demo.demo,
    predict.predict,
    train.train,
    val.val,
    compare.compare,
    export.export,
    data.data,
    anchors.anchors,
    propose.propose,
):
    app.command()(_checking_the_gpu(command))
app.command()(convert.convert)
app.command()(models.models)
app.command()(info.info)


def run(arguments: list[str]) -> int:
    try:
        return app(arguments or ["--help"], prog_name="pydet", standalone_mode=False) or 0
    except typer.TyperException as error:
        raise InputError(error.format_message()) from error
