"""Every address is replaced by that of a server on this computer."""

import hashlib
import json
import re
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest.mock import Mock

import pooch
import pytest
import torch
from darknet_files import red_square, write_red_finder

import pydet
from pydet.cli import main
from pydet.zoo.published import MODELS, PublishedFile


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.server.failures:
            self.server.failures -= 1
            self.send_error(503)
        else:
            super().do_GET()

    def log_request(self, *_):
        self.server.requests.append(self.path)

    def log_error(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYDET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path / "hub"))
    monkeypatch.setattr("pooch.core.time", Mock())  # It waits before it tries again.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.folder, server.requests, server.url = folder, [], f"http://127.0.0.1:{server.server_port}"
        server.failures = 0
        for name, model in MODELS.items():
            files = (file._replace(url=f"{server.url}/{file.path.name}") for file in model.files)
            monkeypatch.setitem(MODELS, name, model._replace(files=tuple(files)))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def files(server, monkeypatch):
    """A small model that is published as yolov4-tiny."""
    cfg = write_red_finder(server.folder)
    paths = [cfg.with_suffix(suffix) for suffix in (".cfg", ".weights", ".names")]
    published = [
        PublishedFile(f"{server.url}/{path.name}", hashlib.new(kind, path.read_bytes()).hexdigest(), kind)
        for path, kind in zip(paths, ("sha256", "sha1", "sha256"), strict=True)
    ]
    monkeypatch.setitem(MODELS, "yolov4-tiny", MODELS["yolov4-tiny"]._replace(files=tuple(published)))
    return paths


def cached(tmp_path):
    return sorted(path.name for path in (tmp_path / "cache/models").iterdir())


def test_files_are_fetched_once_and_named_on_stderr(files, server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(
        pooch.get_logger().handlers[0], "stream", sys.stderr
    )  # It keeps the one of its import.
    assert pydet.load("yolov4-tiny").predict(red_square())[0].names == ["red"]
    out, err = capsys.readouterr()
    assert not out
    assert files[1].name in err
    assert cached(tmp_path) == sorted(path.name for path in files)

    assert pydet.load("yolov4-tiny").classes == ("red", "blue")
    assert capsys.readouterr() == ("", "")
    assert len(server.requests) == 3


def test_without_a_network_the_error_says_what_to_do_and_that_works(files, server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(pydet.InputError, match="the download failed") as raised:
        pydet.load("yolov4-tiny")
    assert str(tmp_path / "cache/models") in str(raised.value)
    assert all(f"{server.url}/{path.name}" in str(raised.value) for path in files)
    assert cached(tmp_path) == []

    for path in files:
        shutil.copy(path, tmp_path / "cache/models")
    assert pydet.load("yolov4-tiny").classes == ("red", "blue")


def test_only_the_missing_files_are_asked_for(files):
    files[2].unlink()
    with pytest.raises(pydet.InputError, match="404") as raised:
        pydet.load("yolov4-tiny")
    assert files[2].name in str(raised.value)
    assert files[1].name not in str(raised.value)


def test_a_wrong_download_is_not_kept(files, tmp_path):
    files[1].write_text("<html>Please log in</html>")
    with pytest.raises(pydet.InputError, match="not the published file, as its sha1 digest differs"):
        pydet.load("yolov4-tiny")
    assert cached(tmp_path) == [files[0].name]


def test_a_wrong_file_in_the_cache_is_named(files, tmp_path):
    pydet.load("yolov4-tiny")
    wrong = tmp_path / "cache/models" / files[2].name
    wrong.write_text("blue\nred\n")
    with pytest.raises(pydet.InputError, match=re.escape(f"{wrong}: is not the published file")):
        pydet.load("yolov4-tiny")


def test_a_local_file_wins_but_a_folder_does_not(files, server, tmp_path):
    (tmp_path / "yolov4").write_text("not a model")
    with pytest.raises(pydet.InputError, match=r"^yolov4: "):
        pydet.load("yolov4")
    assert server.requests == []

    (tmp_path / "yolov4-tiny").mkdir()
    assert pydet.load("yolov4-tiny").classes == ("red", "blue")


def test_given_files_are_not_fetched(files, server, tmp_path):
    (tmp_path / "own.names").write_text("a\nb\n")
    assert pydet.load("yolov4-tiny", weights=files[1], names="own.names").classes == ("a", "b")
    assert server.requests == [f"/{files[0].name}"]


def test_yolo_fastest_has_the_right_digests_and_finds_the_dog(data_dir, server, capsys):
    folder = data_dir / "yolo_fastest"
    for file in MODELS["yolo-fastest"].files:
        shutil.copy(folder / file.path.name, server.folder)
    assert main(["predict", "yolo-fastest", str(folder / "photos/dog.jpg"), "--json"]) == 0
    (line,) = capsys.readouterr().out.splitlines()
    assert '"label": "dog"' in line


def test_a_download_is_tried_three_times(files, server):
    server.failures = 3
    with pytest.raises(pydet.InputError, match="503"):
        pydet.load("yolov4-tiny")
    server.failures = 2
    assert pydet.load("yolov4-tiny").classes == ("red", "blue")


def test_torchvisions_file_belongs_where_torchvision_keeps_it(tmp_path):
    with pytest.raises(pydet.InputError, match=re.escape(f"in the folder {tmp_path / 'hub/checkpoints'}")):
        pydet.load("fasterrcnn_resnet50_fpn")


def test_yolox_by_name_finds_the_dog(data_dir, server, monkeypatch, capsys):
    stand_in = data_dir / "yolox_nano/yolox_nano.pth"
    shutil.copy(stand_in, server.folder)
    with pytest.raises(pydet.InputError, match="not the published file"):
        pydet.load("yolox-nano")

    record = MODELS["yolox-nano"]
    file = record.files[0]._replace(digest=hashlib.sha256(stand_in.read_bytes()).hexdigest())
    monkeypatch.setitem(MODELS, "yolox-nano", record._replace(files=(file,)))
    assert main(["predict", "yolox-nano", str(data_dir / "yolo_fastest/photos/dog.jpg"), "--json"]) == 0
    assert '"label": "dog"' in capsys.readouterr().out


def test_the_list_says_which_models_are_here(files, capsys):
    pydet.load("yolov4-tiny")
    assert main(["models"]) == main(["models", "--json"]) == 0
    _, *rows, as_json = capsys.readouterr().out.splitlines()
    assert [row.split()[0] for row in rows] == list(MODELS)
    assert [row.split()[0] for row in rows if row.endswith("yes")] == ["yolov4-tiny"]
    (small,) = (record for record in json.loads(as_json) if record["name"] == "yolox-s")
    assert (small["licence"], small["score"]) == ("Apache-2.0", "AP 40.5")
    assert small["files"][0]["sha256"].startswith("f55ded71")
