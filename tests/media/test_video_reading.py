import struct
import subprocess
import sys
import threading
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from video_files import number_of, numbered_frames, read_with_opencv, write_tone, write_video

from pydet import InputError
from pydet.media.images import read_image
from pydet.media.video import Video, decoder, is_video

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BT2020_LUMA = [0.2627, 0.678, 0.0593]


def read(path, every=1):
    with Video(path) as video:
        return list(video.frames(every))


def noise(count):
    return list(np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8))


def test_videos_are_known_by_name():
    assert all(map(is_video, ["a.mp4", Path("b/A.MOV"), "camera:0", "/dev/video12", Path("camera:1")]))
    assert not any(map(is_video, ["a.gif", "a.jpg", "mp4", "camera:", "camera:0.png", 0, np.zeros(3), None]))


def test_pyav_is_not_imported_until_a_video_is_opened():
    code = "import sys, pydet.media.video, pydet.media.video.writer; sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((f"a.{suffix}", "libx264") for suffix in ("mp4", "mov", "mkv", "avi", "ts", "flv", "h264")),
        ("a.hevc", "libx265"),
        ("a.webm", "libvpx-vp9"),
        ("a.avi", "mpeg4"),
        ("a.mpg", "mpeg2video"),
        ("a.wmv", "wmv2"),
        ("a.y4m", "rawvideo"),
    ],
)
def test_every_frame_comes_in_order_with_its_time(tmp_path, name, codec):
    quality = {"qmax": 3} if codec == "mpeg4" else {}
    frames = read(write_video(tmp_path / name, numbered_frames(20), rate=50, codec=codec, **quality))
    assert [frame.number for frame in frames] == [number_of(frame.image) for frame in frames] == [*range(20)]
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 50)


def test_pixels_agree_with_opencv(tmp_path):
    path = write_video(tmp_path / "a.mp4", noise(5))
    for frame, expected in zip(read(path), read_with_opencv(path)[0], strict=True):
        assert frame.image.dtype == np.uint8
        assert np.abs(frame.image.astype(int) - expected).mean() < 3


def test_every_skips_frames_without_converting_them(tmp_path, monkeypatch):
    converted, to_rgb = [], decoder.Decoder.to_rgb
    monkeypatch.setattr(decoder.Decoder, "to_rgb", lambda *given: converted.append(1) or to_rgb(*given))
    with Video(write_video(tmp_path / "a.mp4", numbered_frames(10))) as video:
        frames = video.frames(4)
        assert (video.length, len(converted)) == (10, 0)
        assert [(frame.number, number_of(frame.image)) for frame in frames] == [(0, 0), (4, 4), (8, 8)]
        assert (video.damage, len(converted)) == (None, 3)
        with pytest.raises(InputError, match="every must be an integer of at least 1, got 0"):
            video.frames(0)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_time_starts_at_zero_and_follows_a_variable_rate(tmp_path, suffix):
    times = [7, 7.04, 7.1, 7.5, 7.52, 9]
    frames = read(write_video(tmp_path / f"a.{suffix}", numbered_frames(6), times=times))
    assert [frame.time + 7 for frame in frames] == pytest.approx(times)


def test_joined_recordings_keep_their_sizes_and_time_goes_on(tmp_path):
    parts = [write_video(tmp_path / f"{side}.h264", numbered_frames(5, (side, 48))) for side in (64, 96)]
    (tmp_path / "both.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = read(tmp_path / "both.h264")
    assert [frame.image.shape[1] for frame in frames] == [64] * 5 + [96] * 5
    assert [frame.time for frame in frames] == pytest.approx(np.arange(10) / 10)


def test_timestamps_that_start_again_do_not_turn_time_back(tmp_path):
    path = write_video(tmp_path / "a.ts", numbered_frames(5))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.warns(UserWarning, match="is damaged"):  # The joint looks like lost packets.
        assert [frame.time for frame in read(path)] == pytest.approx(np.arange(10) / 10)


@pytest.mark.parametrize(
    ("matrix", "show"),
    [
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda image: np.rot90(image, 2).swapaxes(0, 1)),
    ],
)
def test_a_phones_video_is_turned_upright(tmp_path, matrix, show):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:16, :32] = 255
    path = write_video(tmp_path / "a.mp4", [stored] * 3)
    data = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)
    images = [frame.image for frame in read(path)]
    if a * d > b * c:  # OpenCV rotates, but does not mirror.
        images += read_with_opencv(path)[0]
    assert len(images) >= 3
    assert all(np.array_equal(image > 128, show(stored) > 128) for image in images)


def test_pixels_become_square_and_sizes_may_be_odd(tmp_path):
    wide = write_video(tmp_path / "wide.mp4", numbered_frames(2), sample_aspect_ratio=Fraction(3, 2))
    odd = write_video(tmp_path / "odd.webm", numbered_frames(2, (33, 17)), codec="libvpx-vp9")
    assert [read(path)[1].image.shape for path in (wide, odd)] == [(48, 96, 3), (17, 33, 3)]


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)]
)
def test_colours_follow_the_stated_matrix_and_range(tmp_path, bits, is_full_range, matrix, red, blue):
    colour = np.array([230, 120, 20])
    luma = colour @ [red, 1 - red - blue, blue]
    yuv = np.array([luma, (colour[2] - luma) / (2 - 2 * blue), (colour[0] - luma) / (2 - 2 * red)])
    yuv = yuv + np.array([0, 128, 128]) if is_full_range else yuv * [219, 224, 224] / 255 + [16, 128, 128]
    frame = av.VideoFrame(64, 64, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, value in zip(frame.planes, yuv * 2 ** (bits - 8), strict=True):
        np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)[:] = round(value)
    with av.open(tmp_path / "a.mp4", "w") as output:
        stream = output.add_stream("libx264", 10, {"qp": "0"}, width=64, height=64, pix_fmt=frame.format.name)
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + is_full_range
        output.mux(stream.encode(frame) + stream.encode(None))
    assert read(tmp_path / "a.mp4")[0].image[32, 32] == pytest.approx(colour, abs=3)


def pq(nits):
    """BT.2100's inverse EOTF."""
    y = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * y) / (1 + 18.6875 * y)) ** 78.84375


def hlg(nits):
    """BT.2100's inverse OOTF for a screen of 1,000 nits, and then its OETF."""
    scene = nits / 1000 * (nits @ BT2020_LUMA / 1000).clip(1e-9)[:, None] ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize(("curve", "encode", "peak"), [(16, pq, 10_000), (18, hlg, 1000)])
@pytest.mark.slow
def test_hdr_keeps_its_colours_and_its_highlights(tmp_path, curve, encode, peak):
    """An ordinary screen shows (value / 255) ** 2.4, and its white stands for 203 nits (BT.2408)."""
    colours = np.array([[230, 120, 20], [40, 160, 60], [60, 80, 200]])
    bt709_to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    greys = np.outer([0, 203 * (32 / 255) ** 2.4, 203, 400, peak], [1, 1, 1])
    signal = encode(np.vstack([greys, 203 * (colours / 255) ** 2.4 @ bt709_to_bt2020.T]))
    luma = signal @ BT2020_LUMA
    blue, red = (signal[:, 2] - luma) / 1.8814, (signal[:, 0] - luma) / 1.4746
    frame = av.VideoFrame(256, 32, "yuv420p10le")
    for plane, values in zip(frame.planes, (64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red), strict=True):
        np.frombuffer(plane, np.uint16).reshape(plane.height, 8, -1)[:] = values.round()[:, None]
    with av.open(tmp_path / "a.mov", "w") as output:
        stream = output.add_stream("libx264", 10, {"qp": "0"}, width=256, height=32, pix_fmt="yuv420p10le")
        codec = stream.codec_context
        codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range = 9, 9, curve, 1
        output.mux(stream.encode(frame) + stream.encode(None))

    black, dark, white, highlight, brightest, *seen = (
        read(tmp_path / "a.mov")[0].image[16, 16::32].astype(int)
    )
    assert np.stack([black, brightest]) == pytest.approx(np.outer([0, 255], [1, 1, 1]), abs=2)
    assert dark == pytest.approx([32] * 3, abs=9)
    assert 150 < white.min() < highlight.min() - 10 < 235
    assert seen / np.max(seen, 1, keepdims=True) == pytest.approx(colours / colours.max(1)[:, None], abs=0.13)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "flv"])
def test_a_file_that_is_cut_short_gives_what_it_has(tmp_path, suffix):
    options = {"movflags": "faststart"} if suffix == "mp4" else None
    path = write_video(tmp_path / f"a.{suffix}", noise(40), options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with Video(path) as video, pytest.warns(UserWarning, match=f"a.{suffix}: the video is truncated"):
        assert 10 < len(list(video.frames())) < 25
    assert "truncated" in video.damage


def test_reading_goes_on_after_damage(tmp_path):
    path = write_video(tmp_path / "a.mp4", noise(40), gop_size=5)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4000] = bytes(4000)
    path.write_bytes(data)
    with pytest.warns(UserWarning, match="is damaged"):
        assert read(path)[-1].time == pytest.approx(3.9)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "the file is empty"), (b"text" * 99, "not a video")]
)
def test_a_file_that_cannot_be_opened_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=f"a.mp4: {cause}"):
        Video(tmp_path / "a.mp4")


def test_sound_alone_is_no_video(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as output:
        write_tone(output, "aac", 0, 1)
    with pytest.raises(InputError, match=r"a\.mp4: the file has no video stream"):
        Video(tmp_path / "a.mp4")


@pytest.mark.parametrize("name", ["a:b.mp4", "concat:a.mp4", "file:a.mp4", "100%d 猫?.mp4"])
def test_a_name_is_only_a_local_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_video("a.mp4", numbered_frames(1))
    assert len(read(write_video(name, numbered_frames(3)))) == 3


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile a.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(tmp_path, text):
    write_video(tmp_path / "a.ts", numbered_frames(10))
    (tmp_path / "list.mp4").write_text(text)
    with pytest.raises(InputError, match="not a video"):
        Video(tmp_path / "list.mp4")


def test_a_camera_drops_the_frames_that_a_slow_reader_missed(monkeypatch):
    devices, threads = [], threading.active_count()
    live = av.open("testsrc=size=64x48:rate=100,realtime", format="lavfi")
    monkeypatch.setattr(decoder, "open_camera", lambda device: devices.append(device) or live)
    with Video("camera:3") as camera:
        frames = camera.frames()
        first = next(frames)
        time.sleep(0.5)
        second = next(frames)
    assert (devices, camera.length, second.image.shape) == (["/dev/video3"], None, (48, 64, 3))
    assert second.number > first.number + 5
    assert second.time == pytest.approx(second.number / 100)
    assert threading.active_count() == threads


def test_a_missing_camera_is_named(tmp_path):
    with pytest.raises(InputError, match="video0: cannot open this camera: No such file"):
        decoder.open_camera(str(tmp_path / "video0"))


def test_a_title_that_is_not_utf8_is_no_obstacle(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames(3))
    data = path.read_bytes()
    assert b"Lavf" in data
    path.write_bytes(data.replace(b"Lavf", b"\xe9\xff\xe8\xfe"))
    assert len(read(path)) == 3


@pytest.mark.parametrize(("low", "high"), [(7330, 7900), (1000, 60000)])
@pytest.mark.parametrize(("given", "stored"), [("gray16le", "gray16le"), ("rgb48le", "gbrp16le")])
def test_16_bits_are_scaled_as_in_a_picture(tmp_path, given, stored, low, high):
    counts = np.linspace(low, high, 32 * 48).astype(np.uint16).reshape(32, 48)
    counts = counts if given == "gray16le" else np.dstack([counts, counts[::-1], counts])
    path = write_video(tmp_path / "a.mkv", [counts], codec="ffv1", pixels=stored, given=given)
    with Video(path) as video:
        assert np.array_equal(next(video.frames()).image, read_image(counts))
