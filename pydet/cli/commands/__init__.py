"""The commands' arguments and help, a module for each. None imports torch until it runs."""

import typer

from pydet.cli.commands import anchors, data, demo, export, info, predict, propose, train, val
from pydet.errors import InputError

# Plain help, since importing rich would take most of the time that --help needs.
app = typer.Typer(
    rich_markup_mode=None,
    help="Train detectors, and find objects in pictures.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    predict.predict,
    train.train,
    val.val,
    export.export,
    data.data,
    anchors.anchors,
    propose.propose,
    info.info,
):
    app.command()(command)


def run(arguments: list[str]) -> int:
    try:
        return app(arguments or ["--help"], prog_name="pydet", standalone_mode=False) or 0
    except typer.TyperException as error:
        raise InputError(error.format_message()) from error
