"""`pydet info`."""


def info() -> int:
    """Show versions, the instruction set in use, and CUDA or why not."""
    from pydet.cli.info import print_info

    return print_info()
