import pytest
import torch
from darknet_files import write_red_finder

from benchmarks import commands


@pytest.mark.slow
def test_a_command_is_timed_beside_its_call_and_the_least_work(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(commands, "_PHOTOS", {"many": (4, (64, 48))})
    monkeypatch.setattr(commands, "_FRAME_SIZE", (64, 48))
    threads = torch.get_num_threads()
    commands.main([str(write_red_finder(tmp_path)), "--repeats", "1", "--scale", "0", "--only", "val"])
    torch.set_num_threads(threads)
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| val"))
    assert [float(cell) > 0 for cell in row.split("|")[3:6]] == [True] * 3
