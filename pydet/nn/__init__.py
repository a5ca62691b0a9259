"""Parts that detectors share."""

from pydet.nn.convolution import Activation, ConvBlock, identity

__all__ = ["Activation", "ConvBlock", "identity"]
