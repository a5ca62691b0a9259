"""The R-CNN papers' way to size a picture: it keeps its proportions, so inputs differ in shape."""

from dataclasses import dataclass

from pydet.data.resizing import InputFormat, Placement


@dataclass(frozen=True)
class ShortSideFormat(InputFormat):
    """`size` is a square. The short side becomes its side, unless the long one would then exceed 5/3 of it.

    That is 600 and 1,000 in the papers, and 800 and 1,333 in torchvision. Training sees square crops.
    """

    resizes_bytes = False  # As in torchvision: rounding to bytes would move the scores of its models.

    def resized(self, size: int | tuple[int, int]) -> InputFormat:
        if isinstance(size, tuple | list):
            return InputFormat(self.size, letterbox=True, antialias=self.antialias).resized(size)
        return super().resized(size)

    def place(self, original_size: tuple[int, int]) -> Placement:
        side = self.size[0]
        scale = min(side / min(original_size), side * 5 // 3 / max(original_size))
        width, height = (max(1, int(length * scale)) for length in original_size)
        return Placement(original_size, (width, height), (0, 0))
