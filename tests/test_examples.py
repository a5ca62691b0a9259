import runpy
from pathlib import Path


def test_the_readmes_example_prints_what_its_boxes_imply(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples/operators.py"))
    printed = capsys.readouterr().out
    assert "survive NMS: [0, 2, 3]" in printed
    assert "unsure): [0, -2, 1, -1]" in printed
    assert "under each object: [30.0" in printed
