"""Runs that meet."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from tiny_detectors import shapes, tiny

import pydet
from pydet.detectors.stages import FitStage
from pydet.engine.training.run_folder import RunFolder


@pytest.mark.parametrize("resume", [False, True])
def test_a_run_that_is_alive_is_left_alone(tmp_path, resume):
    data, model, refusals = shapes(4, (1, 1)), tiny("yolo"), []

    def intrude(*_):
        with pytest.raises(pydet.InputError, match="still going on") as refusal:
            pydet.train(tiny("yolo"), data, epochs=1, out=tmp_path, resume=resume)
        refusals.append(refusal)

    model.stages = lambda: [FitStage("waiting", intrude)]
    pydet.train(model, data, epochs=1, out=tmp_path)
    assert len(refusals) == 1
    pydet.train(model, data, epochs=1, out=tmp_path, resume=True)


def test_runs_that_start_together_get_a_folder_each(tmp_path):
    folders = [RunFolder(tmp_path / "yolo", numbered=True) for _ in range(11)]

    def claim(folder):
        with folder:
            folder.claim({"plan": {}}, [])

    with ThreadPoolExecutor(len(folders)) as pool:
        list(pool.map(claim, folders))
    assert len({folder.path for folder in folders}) == len(folders)
    (tmp_path / "yolo-2/run.json").unlink()
    assert RunFolder.latest(tmp_path / "yolo").path.name == "yolo-11"


def test_a_file_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "run.json").write_text('{"mine": 1}')
    with pytest.raises(pydet.InputError, match=r"already holds a run \(run\.json\)"):
        pydet.train(tiny("yolo"), shapes(4, (1, 1)), epochs=1, out=tmp_path)
