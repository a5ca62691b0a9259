"""`pydet models`: the published models that are known by name."""

import json

from pydet.cli import options
from pydet.zoo.published import MODELS

_ROW = "{name:<25}{score:<12}{preprocessing:<21}{licence:<15}{downloaded}"


def models(as_json: options.Json = False) -> int:
    """List the published models that pydet can download."""
    records = [
        {
            "name": name,
            **model._asdict(),
            "files": [{"url": file.url, file.algorithm: file.digest} for file in model.files],
            "downloaded": all(file.path.exists() for file in model.files),
        }
        for name, model in MODELS.items()
    ]
    if as_json:
        print(json.dumps(records))
        return 0
    print(
        _ROW.format(
            name="Name", score="On COCO", preprocessing="Input", licence="Licence", downloaded="Downloaded"
        )
    )
    for record in records:
        print(_ROW.format_map(record | {"downloaded": "yes" if record["downloaded"] else "no"}))
    return 0
