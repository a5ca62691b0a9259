"""`pydet data`."""

from pydet.cli import options


def data(
    data: options.Data,
    split: options.Split = None,
    images: options.Images = None,
    as_json: options.Json = False,
) -> int:
    """Summarise a dataset, and list every problem in it."""
    from pydet.cli.data import summarise

    return summarise(data, split, images, as_json)
