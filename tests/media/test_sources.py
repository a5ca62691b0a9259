"""Pictures with several frames, and files that are in memory."""

import io
from tempfile import SpooledTemporaryFile

import cv2
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from pydet import InputError
from pydet.media.sources import Picture, read_pictures

GREYS = [20, 120, 220]


def animation(path):
    first, *others = (Image.new("RGB", (16, 8), (grey,) * 3) for grey in GREYS)
    first.save(path, save_all=True, append_images=others, duration=100, lossless=True)
    return path


def greys(pictures):
    return [int(picture.image[0, 0, 0]) for picture in pictures]


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "tif"])
def test_every_frame_is_read(tmp_path, suffix):
    path = animation(tmp_path / f"a.{suffix}")
    pictures = list(read_pictures([path, path.read_bytes()], threads=2))
    assert greys(pictures) == 2 * GREYS
    assert [(one.source, one.frame.number) for one in pictures[:3]] == [(path, 0), (path, 1), (path, 2)]
    assert [one.frame.time for one in pictures[:3]] == ([0] * 3 if suffix == "tif" else [0, 0.1, 0.2])
    assert greys(read_pictures(path, every=2)) == GREYS[::2]
    assert greys(read_pictures([Picture(path)])) == GREYS[:1]


def test_previews_and_masks_are_no_frames(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for mode, tags in ("L", {}), ("L", {254: 1}), ("1", {254: 4}):
            Image.new(mode, (16, 8)).save(file, "TIFF", tiffinfo=tags)
            file.newFrame()
    start, _, end = (tmp_path / "a.tif").read_bytes().rpartition(photometric := b"\6\1\3\0\1\0\0\0")
    (tmp_path / "a.tif").write_bytes(start + photometric + b"\4" + end[1:])  # as in a GeoTIFF's mask
    photo, preview = Image.new("RGB", (16, 8)), Image.new("RGB", (8, 4))
    photo.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[preview])
    paths = list(tmp_path.iterdir())
    assert [one.frame for one in read_pictures([path.read_bytes() for path in paths])] == [None, None]


def test_the_frames_before_damage_are_read_and_the_damage_is_named(tmp_path):
    path, errors = animation(tmp_path / "a.png"), []
    path.write_bytes(path.read_bytes()[: path.read_bytes().rindex(b"fdAT") + 12])
    assert greys(read_pictures(path, on_error=errors.append)) == GREYS[:2]
    assert ["a.png" in str(error) for error in errors] == [True]


def upload(content):
    file = SpooledTemporaryFile()  # noqa: SIM115
    file.write(content)
    return file


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, io.BytesIO, upload])
def test_a_file_in_memory_gives_the_pixels_of_that_file_on_disk(tmp_path, form):
    noise = np.random.default_rng(0).integers(256, size=(16, 24, 3))
    (exif := Image.Exif())[0x112] = 6
    Image.fromarray(noise.astype(np.uint8)).save(tmp_path / "turned.jpg", exif=exif)
    cv2.imwrite(str(tmp_path / "deep.png"), (7000 + noise).astype(np.uint16))
    for path in tmp_path.iterdir():
        given = form(path.read_bytes())
        on_disk, alone, in_a_list = *read_pictures(path), *read_pictures(given), *read_pictures([given])
        assert on_disk.image.equal(alone.image)
        assert on_disk.image.equal(in_a_list.image)
        assert alone.source is None
        getattr(given, "close", list)()


@pytest.mark.parametrize(
    ("given", "message"), [(b"a.jpg", "5 bytes: not an image"), (io.StringIO("x"), 'the mode "rb"')]
)
def test_what_is_no_picture_file_is_explained(given, message):
    with pytest.raises(InputError, match=message):
        list(read_pictures(given))


def test_files_are_decoded_ahead_in_order_and_not_all_at_once(tmp_path):
    drawn = []

    def pictures():
        for width in range(1, 9):
            Image.new("RGB", (width, 1)).save(path := tmp_path / f"{width}.png")
            drawn.append(width)
            yield Picture(path)

    stream = read_pictures(pictures(), threads=2)
    assert (next(stream).image.shape[2], drawn) == (1, [1, 2, 3])
    assert [picture.image.shape[2] for picture in stream] == list(range(2, 9))
