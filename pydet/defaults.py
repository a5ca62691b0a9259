"""Defaults that Python and the command line share. Nothing is imported here, so that --help is instant."""

CONF = 0.25
IOU = 0.45

VAL_CONF = 0.001
HOLD_OUT = 0.1

SEARCH_SIZE = 640
