import pytest
import torch
from torch import nn
from torch.nn import functional as F

import pydet


class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 4, 5), nn.Conv2d(4, 6, 3)
        self.fc1, self.fc2 = nn.Linear(6 * 3 * 3, 8), nn.Linear(8, 3)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x - 0.5)), 2)
        x = F.avg_pool2d(self.conv2(x).tanh(), (2, 2))
        x = F.dropout(self.fc1(x.view(x.size(0), -1)), training=self.training)
        return F.log_softmax(self.fc2(x + torch.relu(x)), dim=-1)


def dense(*layers, features):
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, 5), nn.BatchNorm1d(5), nn.Linear(5, 3))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("build", "window", "stride"),
    [
        (LeNet, (20, 20), (4, 4)),
        (LeNet, (23, 21), (4, 4)),
        (lambda: dense(features=6), (2, 3), (1, 1)),
        (
            lambda: dense(nn.Conv2d(1, 2, 3, (1, 2), dilation=2), nn.BatchNorm2d(2), features=16),
            (8, 7),
            (1, 2),
        ),
        (lambda: dense(nn.Conv2d(1, 4, 2, 2), nn.AdaptiveAvgPool2d(1), features=4), (6, 6), (2, 2)),
    ],
)
def test_one_pass_gives_each_windows_scores(build, window, stride):
    torch.manual_seed(0)
    classifier, images = build(), torch.rand(2, 1, 31, 34)
    classifier(torch.rand(8, 1, *window))
    converted = pydet.convolutionalize(classifier, window)
    assert classifier.training
    assert (converted.window, converted.stride) == tuple(a if a == b else (a, b) for a, b in (window, stride))
    assert not any(isinstance(layer, nn.Linear) for layer in converted.modules())

    windows = images.unfold(2, window[0], stride[0]).unfold(3, window[1], stride[1])
    expected = classifier.eval()(windows.reshape(-1, 1, *window)).view(2, *windows.shape[2:4], 3)
    torch.testing.assert_close(converted(images), expected.permute(0, 3, 1, 2), rtol=0, atol=1e-5)


def test_layers_that_pad_are_named():
    classifier = dense(nn.Conv2d(1, 1, 3, padding="same"), nn.MaxPool2d(2, ceil_mode=True), features=9)
    with pytest.warns(
        UserWarning, match=r"padding makes the two forms' scores differ, in 0 \(Conv2d\), 1 \(Max"
    ):
        assert len(pydet.convolutionalize(classifier, 5).inexact) == 2


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (dense(nn.Conv2d(1, 2, 3), nn.GroupNorm(1, 2), features=32), r"layer 1 \(GroupNorm\) has no conv"),
        (dense(nn.Conv2d(1, 2, 3), nn.AdaptiveAvgPool2d(3), features=18), r"layer 1 \(AdaptiveAvgPool2d\)"),
        (dense(nn.Conv2d(1, 2, 3), features=5), "does not take a window of 6 x 6"),
        (nn.Sequential(nn.Conv2d(1, 2, 3)), "must end in one tensor of scores"),
    ],
)
def test_what_cannot_be_converted_is_named(classifier, message):
    with pytest.raises(pydet.InputError, match=message):
        pydet.convolutionalize(classifier, 6)
