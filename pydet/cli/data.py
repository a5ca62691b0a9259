"""`pydet data`: what a dataset holds, and what is wrong with it."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from pydet.cli.messages import USER_ERROR, complain
from pydet.data.reading import Contents
from pydet.errors import InputError, printable


def summarise(path: Path, split: str | None, images: Path | None, as_json: bool) -> int:
    """The status tells whether the dataset can be used."""
    contents = Contents(path, images, split, keypoints=False)
    data, problems = contents.survey(contents.named(split) if split else ())
    counts = Counter(label for sample in data for label in sample.labels.tolist())
    summary = {
        "formats": contents.formats,
        "split": data.split,
        "splits": contents.splits,
        "images": len(data),
        "empty_images": sum(len(sample.boxes) == 0 for sample in data),
        "boxes": counts.total(),
        "difficult": sum(int(sample.difficult.sum()) for sample in data),
        "crowds": sum(int(sample.crowd.sum()) for sample in data),
        "keypoints": len(data.keypoint_names),
        "classes": {name: counts[label] for label, name in enumerate(data.classes)},
        "problems": [problem.message for problem in problems if not problem.fatal],
        "errors": [problem.message for problem in problems if problem.fatal],
    }
    print(json.dumps(summary) if as_json else "\n".join(map(printable, _lines(summary))))
    for problem in problems:
        if problem.fatal:
            complain(InputError(problem.message))
    return USER_ERROR if summary["errors"] else 0


def _lines(summary: dict[str, Any]) -> list[str]:
    facts = {
        "Format": " and ".join(summary["formats"]),
        "Splits": ", ".join(f"{name} {count}" for name, count in summary["splits"].items()) or "none",
        "Pictures": "{images}, of which {empty_images} have no objects".format_map(summary),
        "Boxes": "{boxes}, of which {difficult} are difficult and {crowds} are crowds".format_map(summary),
        "Keypoints": summary["keypoints"],
        "Classes": len(summary["classes"]),
    }
    return [
        *(f"{name:<10}{fact}" for name, fact in facts.items() if fact),
        *(f"{count:>9} {name}" for name, count in summary["classes"].items()),
        f"Problems  {len(summary['problems']) + len(summary['errors']) or 'none'}",
        *(f"  {message}" for message in summary["problems"]),
    ]
