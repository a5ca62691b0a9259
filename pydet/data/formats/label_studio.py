"""Label Studio's JSON and JSON-MIN: tasks with one or more pictures, and the annotations of each task."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from pydet.data.finder import Finder
from pydet.data.formats.json_file import Record, as_record, records
from pydet.data.formats.label_studio_regions import GEOMETRY, Region, add_objects
from pydet.data.formats.labels import Entry, Labels, keypoint_names_in
from pydet.data.problems import Problem
from pydet.data.tree import as_path, names_a_picture
from pydet.errors import InputError

_ADDRESS = re.compile(r"/|\w+://")


class _Task(NamedTuple):
    """`addresses` has the pictures of each field. `annotations` are records, each with its place."""

    place: str
    addresses: dict[str, list[str]]
    annotations: list[tuple[str, Record]]


def is_label_studio(document: Any) -> bool:
    return any(
        "annotation_id" in row
        or any(_short_results(row))
        or ("result" in row and "data" in as_record(row.get("task")))
        or (isinstance(row.get("data"), dict) and row.keys() & {"annotations", "completions"})
        for row in map(as_record, document if isinstance(document, list) else [document])
    )


def read_label_studio(path: Path, document: Any, pictures: Finder) -> Labels:
    labels = Labels("Label Studio", [])
    labelled: list[tuple[_Task, list[Region]]] = []
    for task in _tasks(path, document, pictures, labels):
        if task.annotations:
            labelled.append((task, _regions(*_chosen(task, labels.problems))))
        else:
            labels.problems.append(
                Problem(f"{task.place}: the picture has not been labelled, so it is left out")
            )
            entries = _entries(task, path, pictures)
            labels.set_aside.update(entry.image for own in entries.values() for entry in own if entry.image)

    regions = [region for _, own in labelled for region in own]
    targets = {region.target for region in regions if region.is_drawn}
    has_classes = any(region.names is not None for region in regions)
    for task, own in labelled:
        labels.entries += _with_objects(_entries(task, path, pictures), own, targets, has_classes)
    labels.keypoint_names = keypoint_names_in(labels.entries)
    return labels


def _tasks(path: Path, document: Any, pictures: Finder, labels: Labels) -> list[_Task]:
    """JSON-MIN has a row for each annotation, and a target storage a file. Predictions are no labels."""
    tasks: dict[str, _Task] = {}
    rows = {"tasks": document if isinstance(document, list) else [document]}
    for place, row in records(rows, "tasks", f"{path}: "):
        stray = Entry(place)
        with stray.reading():
            owner = as_record(row.get("task")) if "result" in row and "data" not in row else row
            if not isinstance(owner.get("data"), dict):
                results = list(_short_results(row))
                owner, done = {"data": row}, [(place, row | {"result": results})]
                done = done if results or row.get("annotation_id") is not None else []
            elif owner is row:
                done = records(row, "completions" if "completions" in row else "annotations", f"{place}.")
            else:
                done = [(place, row)]
            if not (addresses := _addresses(owner["data"], pictures)):
                raise InputError(f"{place}: the task has no picture")
            task = tasks.setdefault(str((row.get("id"), addresses)), _Task(place, addresses, []))
            task.annotations.extend(
                one for one in done if not (one[1].get("was_cancelled") or one[1].get("skipped"))
            )
        labels.entries += [stray] if stray.faults else []
    return list(tasks.values())


def _short_results(row: Record) -> Iterator[Record]:
    """JSON-MIN has no ids, but lists a region under each control that describes it, with the same numbers."""
    for values in row.values():
        seen = Counter[str]()
        for value in map(as_record, values if isinstance(values, list) else ()):
            if "original_width" in value or any(key.endswith("labels") for key in value if "x" in value):
                shape = str([(key.lower(), value[key]) for key in sorted(value) if key.lower() in GEOMETRY])
                seen[shape] += 1
                yield {"id": f"{seen[shape]} {shape}", "value": value}


def _addresses(fields: Record, pictures: Finder) -> dict[str, list[str]]:
    """The fields' names are the project's own choice. Without a picture's extension, any address counts."""
    given = {name.lower(): value if isinstance(value, list) else [value] for name, value in fields.items()}
    paths = {
        name: list(map(_path_in, urls))
        for name, urls in given.items()
        if urls and all(isinstance(url, str) for url in urls)
    }
    addresses = {name: own for name, own in paths.items() if _ADDRESS.match(given[name][0])}
    known = {name: own for name, own in paths.items() if pictures.knows(as_path(own[0]).name)}
    likely = {
        name: own
        for name, own in paths.items()
        if names_a_picture(own[0]) or (name in addresses and name in known)
    }
    return likely or addresses or known


def _path_in(url: str) -> str:
    """A local file's path is in the query, as in /data/local-files/?d=cats/1.jpg."""
    path, _, query = url.partition("?")
    values = [pair.partition("=")[2] for pair in query.split("&")]
    choices = [unquote(text) for text in (values if "local-files" in path else [path, *values])]
    return next(filter(names_a_picture, choices), choices[0])


def is_brush_mask(path: Path) -> bool:
    """As the export of brush labels names them. Such a name does not say which picture it is of."""
    return re.fullmatch(r"task-\d+-annotation-\d+-by-.+\.(png|npy)", path.name) is not None


def _chosen(task: _Task, problems: list[Problem]) -> tuple[str, Record]:
    rivals = [pair for pair in task.annotations if pair[1].get("ground_truth")] or task.annotations
    if len(rivals) > 1:
        problems.append(
            Problem(f"{task.place}: the picture has {len(rivals)} annotations; the latest is used")
        )
    return max(
        reversed(rivals), key=lambda pair: str(pair[1].get("updated_at") or pair[1].get("created_at") or "")
    )


def _regions(place: str, annotation: Record) -> list[Region]:
    """A shape, its class and its other details may be several results with one id."""
    regions: dict[str, Region] = {}
    results = annotation.get("result")
    for index, result in enumerate(map(as_record, results if isinstance(results, list) else [results])):
        inner = f"{place}.result[{index}]"
        key = str([result.get("id") or inner, result.get("to_name"), result.get("item_index")])
        fields = (result | as_record(result.get("value"))).items()
        regions.setdefault(key, Region(inner, {})).fields.update(
            (name.lower(), value) for name, value in fields
        )
    return list(regions.values())


def _entries(task: _Task, path: Path, pictures: Finder) -> dict[str, list[Entry]]:
    entries = defaultdict(list)
    for name, addresses in task.addresses.items():
        for address in addresses:
            entries[name].append(Entry(task.place, in_fractions=True))
            entries[name][-1].find_picture(address, path, pictures)
    return dict(entries)


def _with_objects(
    entries: dict[str, list[Entry]], regions: Sequence[Region], targets: Collection[str], has_classes: bool
) -> list[Entry]:
    """The pictures that a task's regions could be on. One that is only shown beside them is no background.

    Args:
        targets: The names of the tags that any region of the project is on.
    """
    labelled = {name: own for name, own in entries.items() if name in targets}
    if not labelled:  # A second field may only repeat the picture's name.
        first = {tuple(entry.image for entry in own): name for name, own in reversed(entries.items())}
        labelled = {name: own for name, own in entries.items() if name in first.values()}
    is_clear = len(labelled) == 1 and (len(entries) == 1 or len(targets) == 1)
    only = next(iter(labelled.values())) if is_clear else []
    drawn = defaultdict(list)
    for region in regions:
        own = labelled.get(region.target) or only
        index = region.fields.get("item_index", 0 if len(own) == 1 else None)
        if isinstance(index, int) and 0 <= index < len(own):
            drawn[id(own[index])].append(region)
        elif region.is_drawn:
            cure = "export JSON, and name each <Image> tag as its field"
            fault = f"{region.place}: the task has several pictures, and the shape could be on any; {cure}"
            for entry in (entry for own in labelled.values() for entry in own if not entry.faults):
                entry.faults.append(fault)
    chosen = [entry for own in labelled.values() for entry in own]
    for entry in chosen:
        add_objects(drawn[id(entry)], entry, has_classes)
    return chosen
