"""One small dataset, written on the spot in each label format."""

import json
import warnings

import numpy as np
from PIL import Image

from pydet import InputError, read_dataset

SIZE = 200, 100
CLASSES = ["cat", "dög 犬"]
SPLITS = {
    "train": {
        "a": [("cat", 10, 20, 50, 80), ("dög 犬", 100.5, 0, 200, 62.25)],
        "b é": [("dög 犬", 1, 1, 21, 41)],
        "empty": [],
    },
    "val": {"c": [("cat", 60, 10, 160, 90)]},
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def picture(path, size=SIZE, **options):
    """Noise that differs from name to name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(path.stem.encode())).integers(0, 256, (*size[::-1], 3), np.uint8)
    Image.fromarray(noise).save(path, **options)
    return path


def voc_object(name, *box, more=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return f"<object>{more}<name>{name}</name><bndbox>{corners}</bndbox></object>\n"


def voc_text(objects, filename="", size=SIZE):
    head = f"<filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    body = "".join(given if isinstance(given, str) else voc_object(*given) for given in objects)
    return f"<annotation>{head}\n{body}</annotation>\n"


def write_voc(root, splits=SPLITS, images="JPEGImages"):
    for split, pictures in splits.items():
        write(root / f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in pictures))
        for stem, objects in pictures.items():
            picture(root / images / f"{stem}.jpg")
            write(root / f"Annotations/{stem}.xml", voc_text(objects, f"{stem}.jpg"))
    return root


def coco_document(pictures):
    ids = {"cat": 7, "dög 犬": 2**40}
    rows = [(image, *row) for image, objects in enumerate(pictures.values()) for row in objects]
    return {
        "images": [{"id": 9**14 + image, "file_name": f"{stem}.jpg"} for image, stem in enumerate(pictures)],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [
            {"image_id": 9**14 + image, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for image, name, x1, y1, x2, y2 in rows
        ],
    }


def write_coco(root, splits=SPLITS):
    for split, pictures in splits.items():
        for stem in pictures:
            picture(root / f"{split}2017/{stem}.jpg")
        document = json.dumps(coco_document(pictures), ensure_ascii=False)
        write(root / f"annotations/instances_{split}2017.json", document)
    return root


def yolo_text(objects):
    width, height = SIZE
    return "".join(
        f"{CLASSES.index(name)} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} "
        f"{(x2 - x1) / width} {(y2 - y1) / height}\n"
        for name, x1, y1, x2, y2 in objects
    )


def write_yolo(root, splits=SPLITS):
    for split, pictures in splits.items():
        for stem, objects in pictures.items():
            picture(root / f"images/{split}/{stem}.jpg")
            if objects:
                write(root / f"labels/{split}/{stem}.txt", yolo_text(objects))
    paths = "".join(f"{split}: images/{split}\n" for split in splits)
    write(root / "data.yaml", f"path: /no/longer/here\n{paths}names:\n  0: cat\n  1: dög 犬\n")
    return root


def write_darknet(root, splits=SPLITS):
    write(root / "obj.names", "\n".join(CLASSES))
    for split, pictures in splits.items():
        write(root / f"{split}.txt", "".join(f"data/obj/{stem}.jpg\n" for stem in pictures))
        for stem, objects in pictures.items():
            picture(root / f"obj/{stem}.jpg")
            write(root / f"obj/{stem}.txt", yolo_text(objects))
    return root


def write_csv(root, splits=SPLITS, images="images"):
    for split, pictures in splits.items():
        lines = ["filename,class,xmin,ymin,xmax,ymax"]
        for stem, objects in pictures.items():
            picture(root / images / f"{stem}.jpg")
            lines += [",".join(map(str, [f"{stem}.jpg", *row])) for row in objects or [[""] * 5]]
        write(root / f"{split}_labels.csv", "\n".join(lines) + "\n")
    return root


WRITERS = write_voc, write_coco, write_yolo, write_darknet, write_csv


def write_folder(folder, stems, name="cat"):
    """Small pictures with one box each, and their VOC files beside them."""
    for stem in stems:
        picture(folder / f"{stem}.png", (64, 64))
        write(folder / f"{stem}.xml", voc_text([(name, 9, 12, 50, 44)], size=(64, 64)))
    return folder


def contents(data):
    """A dataset in the form of one of SPLITS."""
    return {
        sample.image.stem: [
            (data.classes[label], *(round(value, 3) for value in box))
            for label, box in zip(sample.labels.tolist(), sample.boxes.tolist(), strict=True)
        ]
        for sample in data
    }


def export_shapes(root, data):
    """Writes generated shapes as pictures and VOC files."""
    for number, sample in enumerate(data):
        (root / "images").mkdir(parents=True, exist_ok=True)
        sample.image.save(root / f"images/{number}.png")
        rows = zip(sample.labels.tolist(), sample.boxes.tolist(), strict=True)
        objects = [(data.classes[label], *box) for label, box in rows]
        write(root / f"labels/{number}.xml", voc_text(objects, size=sample.image.size))
    return root


def read_aloud(root, **options):
    """The contents of a dataset, or None if it is refused, and all that was said while it was read."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found, said = contents(read_dataset(root, **options)), []
        except InputError as error:
            found, said = None, [error]
    return found, "\n".join(map(str, [*said, *(one.message for one in caught)]))


def assert_read_or_named(root, files, expected):
    """The files give `expected` without a warning. If it is None, the error names the first of them."""
    first, *_ = [write(root / name, text) for name, text in files.items()]
    found, said = read_aloud(root)
    assert found == expected
    assert said == "" if expected else str(first) in said
