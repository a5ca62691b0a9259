"""What the kernels ask of memory, by the emulator's counts."""

import json
import subprocess
import sys

import pytest

from .compiler import AVAILABLE, REQUIREMENTS, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not AVAILABLE, reason=REQUIREMENTS)]


@pytest.fixture(scope="module")
def counts():
    command = [sys.executable, "-m", "tests.cuda_emulator.counts", "--json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def test_roi_aligns_atomics_fill_their_sectors(counts):
    backward = counts["roi align, backward"]
    assert backward["atomic_sectors"] == pytest.approx(backward["atomics"] / 8, rel=1e-3)  # 8 floats each
    assert backward["atomic_sectors"] <= 2 * backward["outputs"]


def test_a_map_without_rois_is_not_transposed(counts):
    forward = counts["roi align, all RoIs in one image, forward"]
    one_map = 128 * 40 * 60
    assert forward["written"] == pytest.approx((forward["outputs"] + one_map) / 8, rel=0.2)


def test_soft_nms_takes_separate_clusters_at_once(counts):
    assert counts["soft nms, linear, spread out"]["barriers"] < 100  # It keeps over 800 boxes.


def test_nms_in_predict_follows_the_candidates_that_pass(counts):
    nms = counts["nms in predict, 1,000 pass"]
    assert nms["launches"] <= 10
    assert nms["written"] < 10 * nms["outputs"]


@pytest.mark.parametrize("rule", ["task-aligned", "SimOTA", "ATSS", "FCOS"])
def test_two_objects_share_their_points_among_many_warps(counts, rule):
    assigner = counts[f"{rule}, 2 objects"]
    alone = 2 * assigner["outputs"] / 32  # One warp's lanes would each read so many coordinates.
    assert assigner["accesses"] < 0.6 * alone
