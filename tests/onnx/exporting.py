"""Exporting a function with sizes left free, and running the result in ONNX Runtime."""

import io
import warnings

import pytest
import torch

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")
onnx = pytest.importorskip("onnx")

EXPORTERS = ["default", "torchscript"]


class Program(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def export(exporter, function, examples, free_axes, **options):
    """The model of `function`, where `free_axes` lists for each input the axes that may take any size."""
    names = [f"input{position}" for position in range(len(examples))]
    program = Program(function).eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if exporter == "default":
            shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free_axes)
            options = {"dynamic_shapes": (shapes,), "verbose": False, **options}
            return torch.onnx.export(program, tuple(examples), input_names=names, **options).model_proto
        axes = {name: list(axes) for name, axes in zip(names, free_axes, strict=True)}
        file = io.BytesIO()
        torch.onnx.export(
            program, tuple(examples), file, input_names=names, dynamic_axes=axes, dynamo=False, **options
        )
        return onnx.load_from_string(file.getvalue())


def runner(model):
    """The model as a function of tensors, once it is known to be valid and standard."""
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(*tensors):
        feeds = {entry.name: tensors[int(entry.name[5:])].numpy() for entry in session.get_inputs()}
        return [torch.from_numpy(array) for array in session.run(None, feeds)]

    return run


def exported(exporter, function, examples, free_axes, **options):
    return runner(export(exporter, function, examples, free_axes, **options))
