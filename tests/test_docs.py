"""Runs the `python` blocks and the pydet commands of each page, in order. A `py` block is only a signature.

Training is cut to a step, backbones start from random weights, and small models stand in for the named files.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from darknet_files import write_red_finder
from dataset_files import export_shapes, picture, write
from tiny_detectors import CLASSES, shapes, tiny
from video_files import numbered_frames, write_video

import pydet
from pydet.cli import main
from pydet.detectors.yolo.yolox.model import YOLOX
from pydet.engine.training.plan import Plan
from pydet.nn import backbone

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEEDS_A_DOWNLOAD = "fasterrcnn_resnet50_fpn"


def examples(page):
    for language, text in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            yield compile(text, page.name, "exec")
        else:
            commands = re.findall(r"^pydet (.*)", text, re.M)
            yield from (shlex.split(line, comments=True) for line in commands if NEEDS_A_DOWNLOAD not in line)


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("docs")
    export_shapes(root / "my-data", shapes(10, (1, 1)))
    for name in "street.jpg", "photos/a.jpg", "faces/a.jpg":
        picture(root / name, (80, 64))
    face = "<box top='9' left='9' width='30' height='30'><part name='nose' x='20' y='20'/></box>"
    write(root / "faces/all.xml", f"<dataset><images><image file='a.jpg'>{face}</image></images></dataset>")
    write_red_finder(root).rename(root / "yolov4-tiny.cfg")
    write_video(root / "clip.mp4", numbered_frames(3))
    for name in "old", "best":
        pydet.save(tiny("yolo"), root / f"{name}.safetensors")
    pydet.save(
        YOLOX(CLASSES, width=4, size=64), root / "yolox-nano"
    )  # A file takes a published name's place.
    return root


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, users_files, tmp_path, monkeypatch):
    create, patch, patches = backbone._create, pydet.patch_torchvision, []
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "work"))
    monkeypatch.setattr(backbone, "_create", lambda name, levels, _: create(name, levels, False))
    monkeypatch.delattr("pydet.zoo.published._download")  # A page must not reach the real hosts.
    monkeypatch.setattr(Plan, "epochs_for", lambda *_: 0.01)
    monkeypatch.setitem(vars(pydet), "patch_torchvision", lambda: patches.append(patch()))
    names = {}
    try:
        for example in examples(page):
            if isinstance(example, list):
                assert main(example) == 0, example
            else:
                exec(example, names)
    finally:
        for applied in patches:
            applied.undo()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
