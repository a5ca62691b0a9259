"""Teaches both of `torch.onnx.export`'s exporters to write pydet's ops as standard ONNX operators.

Neither exporter looks for plug-ins, and importing one takes far longer than importing pydet does. So each is
taught at the moment when someone else imports it.
"""

from importlib import import_module

from pydet.ops._onnx.import_hook import after_import

after_import(
    "torch.onnx._internal.exporter._torchlib.ops",  # its own translations, which it loads on the first export
    lambda: import_module("pydet.ops._onnx.default_exporter"),
)
after_import("torch.onnx", lambda: import_module("pydet.ops._onnx.torchscript_exporter"))
