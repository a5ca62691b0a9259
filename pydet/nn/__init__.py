"""Parts that detectors share."""

from pydet.nn.blocks import Activation, ConvBlock, identity

__all__ = ["Activation", "ConvBlock", "identity"]
