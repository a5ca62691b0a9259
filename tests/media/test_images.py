import io
import struct
import warnings
import zlib
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from pydet import InputError
from pydet.media.images import quiet_about_size, read_array, read_image

GREY = np.array([[0, 51, 102], [153, 204, 255]], np.uint8)
COLOUR = np.stack([GREY, 255 - GREY, GREY // 3], axis=2)
GREY_AS_RGB = np.stack([GREY] * 3, axis=2)
DEEP = GREY.astype(np.uint16) * 257


def read(source):
    image = read_image(source)
    assert image.mode == "RGB"
    assert np.array_equal(read_array(source), image)
    return np.array(image)


FILES = {
    "grey.png": (Image.fromarray(GREY), GREY_AS_RGB),
    "grey_alpha.png": (Image.fromarray(GREY).convert("LA"), GREY_AS_RGB),
    "bilevel.png": (Image.fromarray(GREY > 128), (GREY_AS_RGB > 128) * 255),
    "palette.gif": (Image.fromarray(COLOUR).quantize(), COLOUR),
    "opaque.png": (Image.fromarray(COLOUR).convert("RGBA"), COLOUR),
    "cmyk.tiff": (Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
    "deep.png": (Image.fromarray(DEEP), GREY_AS_RGB),
    "deep.pgm": (Image.fromarray(DEEP), GREY_AS_RGB),
    "big_endian.tiff": (Image.fromarray(DEEP.astype(">u2")), GREY_AS_RGB),
    "float.tiff": (Image.fromarray(GREY / np.float32(255)), GREY_AS_RGB),
}


@pytest.mark.parametrize("name", FILES)
def test_files_of_every_mode(tmp_path, name):
    image, expected = FILES[name]
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name), expected)


def thermal_scene(contrast):
    counts = np.random.default_rng(0).integers(7330, 7340, (64, 64)).astype(np.uint16)
    counts[16:24, 8:16] += contrast
    return counts


@pytest.mark.parametrize("contrast", [60, 220, 4000])
@pytest.mark.parametrize("faulty_pixels", [False, True])
@pytest.mark.parametrize("name", ["frame.png", "frame.tiff", None])
def test_a_narrow_range_of_16_bits_keeps_its_contrast(tmp_path, name, faulty_pixels, contrast):
    counts = thermal_scene(contrast)
    if faulty_pixels:
        counts[40, 40], counts[50, 3] = 0, 65535
    if name:
        Image.fromarray(counts).save(tmp_path / name)
    levels = read(tmp_path / name if name else counts)
    assert levels[16:24, 8:16].min() > 200
    assert levels[:10].max() < 40


def test_the_noise_of_an_empty_scene_stays_dark_and_a_wide_range_is_not_stretched():
    assert read(thermal_scene(0)).max() < 40
    np.testing.assert_array_equal(read((GREY // 2 + 20).astype(np.uint16) * 257), GREY_AS_RGB // 2 + 20)


def test_a_file_of_temperatures(tmp_path):
    Image.fromarray(GREY / np.float32(10) - 5).save(tmp_path / "degrees.tiff")
    np.testing.assert_array_equal(read(tmp_path / "degrees.tiff"), GREY_AS_RGB)


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "plain.tiff"])
@pytest.mark.parametrize("factor", [16, 257])
def test_16_bit_colour(tmp_path, name, factor):
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if "plain" in name else []
    cv2.imwrite(str(tmp_path / name), COLOUR[..., ::-1].astype(np.uint16) * factor, options)
    np.testing.assert_array_equal(read(tmp_path / name), COLOUR)


def test_lack_of_memory_is_not_blamed_on_the_picture(tmp_path, monkeypatch):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image.core, "new", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError, match=r"not enough memory to read .*a\.png"):
        read_image(tmp_path / "a.png")


def test_cmyk_jpeg_is_not_inverted_and_content_outranks_the_suffix(tmp_path):
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "cyan.png", "JPEG")
    np.testing.assert_allclose(read(tmp_path / "cyan.png")[0, 0], [0, 255, 255], atol=2)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    "options",
    [{"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"exif": Image.Exif().tobytes()}],
)
def test_an_ordinary_jpeg_gives_pillows_pixels_without_it(tmp_path, monkeypatch, mode, options):
    noise = np.random.default_rng(0).integers(256, size=(37, 51, 3), dtype=np.uint8)
    Image.fromarray(noise).convert(mode).save(tmp_path / "a.jpg", **options)
    expected = read(tmp_path / "a.jpg")
    monkeypatch.delattr("pydet.media.images.read_image")
    assert np.array_equal(read_array(tmp_path / "a.jpg"), expected)


def test_a_jpeg_that_is_cut_short_is_refused_as_an_array_too(tmp_path):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"a\.jpg: image file is truncated"):
        read_array(path)


@pytest.mark.filterwarnings("error")
def test_readers_that_overlap_leave_the_warning_filters_as_they_were():
    before, first, second = list(warnings.filters), quiet_about_size(), quiet_about_size()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    warnings.warn("too large", Image.DecompressionBombWarning, stacklevel=1)
    second.__exit__(None, None, None)
    assert warnings.filters == before


def test_transparency_shows_white(tmp_path):
    rgba = np.array([[[9, 9, 9, 0], [0, 0, 0, 51], [255, 0, 0, 255]]], np.uint8)
    assert read(rgba).tolist() == [[[255] * 3, [204] * 3, [255, 0, 0]]]
    Image.new("P", (1, 1)).save(tmp_path / "clear.png", transparency=0)
    assert read(tmp_path / "clear.png").tolist() == [[[255] * 3]]


STORED_AS = {
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
}


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".jpg"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_orientation_is_applied_once(tmp_path, orientation, suffix):
    upright = GREY_AS_RGB.repeat(8, axis=0).repeat(8, axis=1)
    exif, path = Image.Exif(), tmp_path / f"turned{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(STORED_AS[orientation](upright)).save(path, exif=exif)
    with Image.open(path) as opened:
        for source in path, opened, read_image(path):
            np.testing.assert_allclose(read(source), upright, atol=2)


def test_a_malformed_exif_tag_does_not_stop_the_rotation(tmp_path):
    orientation = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.new("RGB", (16, 8)).save(tmp_path / "camera.jpg", exif=exif)
    assert read_image(tmp_path / "camera.jpg").size == (8, 16)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (GREY, GREY_AS_RGB),
        (DEEP[..., None], GREY_AS_RGB),
        (COLOUR / 255, COLOUR),
        (COLOUR.astype(np.uint16) * 257, COLOUR),
        (COLOUR[..., ::-1], COLOUR[..., ::-1]),
        (torch.from_numpy(GREY)[None], GREY_AS_RGB),
        (torch.from_numpy(GREY / 255).bfloat16(), GREY_AS_RGB),
        (torch.from_numpy(COLOUR / 255).permute(2, 0, 1).requires_grad_(), COLOUR),
    ],
)
def test_arrays_and_tensors(source, expected):
    np.testing.assert_array_equal(read(source), expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((3, 8, 8)), r"shape \[3, 8, 8\]: expected \[H,W\], or \[H,W,C\]"),
        (torch.zeros(8, 8, 3), r"shape \[8, 8, 3\]: expected \[H,W\], or \[C,H,W\]"),
        (COLOUR.astype(float), "expected values from 0 to 1, got 0 to 255"),
        (np.full((2, 2), np.nan), "got nan"),
        (COLOUR.astype(np.int64), "got int64"),
        (np.zeros((0, 4, 3), np.uint8), "is 4 x 0"),
        (np.broadcast_to(np.uint8(0), (10**6, 10**6)), "150,000,000 pixels"),
    ],
)
def test_unusable_arrays(source, message):
    with pytest.raises(InputError, match=message):
        read_image(source)


def test_something_else_entirely():
    with pytest.raises(TypeError, match="got NoneType"):
        read_image(None)


def encoded(kind):
    file = io.BytesIO()
    Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 20).save(file, kind)
    return file.getvalue()


def png_claiming(side):
    png = encoded("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


BROKEN = {
    "empty": (b"", "not an image"),
    "PostScript": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
    "half a JPEG": (encoded("JPEG")[:-200], "truncated"),
    "half a PNG": (encoded("PNG")[:-200], "truncated"),
    "over the limit": (png_claiming(12_300), "is 12300 x 12300.*150,000,000"),
    "far over the limit": (png_claiming(100_000), "limit of 150,000,000"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_an_unreadable_file_is_named(tmp_path, name):
    content, cause = BROKEN[name]
    (tmp_path / "photo.jpg").write_bytes(content)
    with pytest.raises(InputError, match=f"photo.jpg: .*{cause}"):
        read_image(tmp_path / "photo.jpg")
