import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

from pydet.detectors.rcnn.linear_models import HardNegativeSVMs, RidgeRegressors


@torch.no_grad()
def test_mining_gives_the_svm_of_all_the_negatives_from_a_fraction_of_them():
    torch.manual_seed(0)
    positives = 20 * torch.nn.functional.normalize(torch.randn(200, 8) + 2)
    negatives = 4 * torch.randn(20_000, 8) - 3
    svms, layer = HardNegativeSVMs(2, 0.01, seed=0), torch.nn.Linear(8, 2)
    svms.add_positives(positives, torch.zeros(200, dtype=torch.int64))
    for chunk in negatives.split(500):
        svms.add_negatives(chunk, torch.ones(500, 2, dtype=torch.bool))
    svms.write_to(layer)

    rows = torch.cat([positives, negatives])
    whole = LinearSVC(loss="hinge", C=0.01, class_weight={True: 2}, intercept_scaling=10, max_iter=10_000)
    whole.fit(rows.numpy(), np.arange(len(rows)) < 200)
    assert layer(rows)[:, 0].numpy() == pytest.approx(whole.decision_function(rows.numpy()), abs=0.15)
    assert sum(map(len, svms._negatives[0])) < 2000
    assert (layer(rows)[:, 1] < -5).all()  # A class without objects is never found.


@torch.no_grad()
def test_ridge_by_hand():
    regressors, layer = RidgeRegressors(2, penalty=800), torch.nn.Linear(1, 8)
    # Scaled to norm 20, the features give w = 2 x 20 / (2 x 400 + 800), which is half of a perfect fit.
    offsets = torch.tensor([[4.0, 0, 0, 0], [2, 0, 0, 0]])
    regressors.add(torch.tensor([[5.0], [-5.0]]), offsets, torch.tensor([1, 1]))
    regressors.write_to(layer)
    assert layer(torch.tensor([5.0])).tolist() == pytest.approx([0, 0, 0, 0, 3.5, 0, 0, 0])
