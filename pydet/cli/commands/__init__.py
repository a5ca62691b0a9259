"""The commands' arguments and help, a module for each. None imports torch until it runs."""

from importlib import import_module
from pkgutil import iter_modules

from pydet.errors import InputError, detectors_extra

with detectors_extra():
    import typer

app = typer.Typer(help="Find objects in pictures.", add_completion=False, pretty_exceptions_enable=False)
for module in iter_modules(__path__):
    app.command()(getattr(import_module(f"{__name__}.{module.name}"), module.name))


def run(arguments: list[str]) -> int:
    try:
        return app(arguments or ["--help"], prog_name="pydet", standalone_mode=False) or 0
    except typer.TyperException as error:
        raise InputError(error.format_message()) from error
