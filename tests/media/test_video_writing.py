from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from video_files import number_of, numbered_frames, read_with_opencv, write_video

from pydet.media.images import read_array
from pydet.media.video import Video
from pydet.media.video.writer import VideoWriter

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def copy(source, every=1, change=lambda frame: frame.image):
    path = source.with_name("out:1.mp4")
    path.touch()
    with Video(source) as video, VideoWriter(path, video) as writer:
        for frame in video.frames(every):
            writer.write(read_array(change(frame)), frame)
    return path


def seconds(path):
    with av.open(path) as container:
        return container.duration / av.time_base


@pytest.mark.parametrize("every", [1, 3, 50])
@pytest.mark.parametrize("suffix", ["mp4", "avi", "h264"])
def test_the_copy_has_the_frames_and_the_duration_of_the_source(tmp_path, suffix, every):
    rate = Fraction(24000, 1001)
    path = copy(write_video(tmp_path / f"a.{suffix}", numbered_frames(20), rate=rate), every)
    images, times = read_with_opencv(path)
    assert [number_of(image) for image in images] == [*range(0, 20, every)]
    assert times == pytest.approx(np.arange(0, 20, every) / float(rate), abs=1e-4)
    assert seconds(path) == pytest.approx(float(20 / rate), abs=2e-3)


def test_a_variable_rate_is_kept(tmp_path):
    times = [7, 7.04, 7.1, 7.5, 7.52, 9]
    path = copy(write_video(tmp_path / "a.mkv", numbered_frames(6), times=times))
    assert np.add(read_with_opencv(path)[1], 7) == pytest.approx(times)


def test_colours_survive_and_odd_sizes_are_padded(tmp_path):
    orange = Image.new("RGB", (33, 17), (230, 120, 20))
    path = copy(write_video(tmp_path / "a.mp4", numbered_frames(2)), change=lambda _: orange)
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 34, 18)
    with Video(path) as video:
        assert np.abs(next(video.frames()).image - np.array([230, 120, 20])).max() <= 4


def test_a_picture_of_another_size_keeps_its_proportions(tmp_path):
    pictures = [Image.new("L", size, 255) for size in ((64, 48), (48, 72))]
    path = copy(write_video(tmp_path / "a.mp4", numbered_frames(2)), change=lambda at: pictures[at.number])
    assert (read_with_opencv(path)[0][1][24, :, 0] > 128).tolist() == [False] * 16 + [True] * 32 + [
        False
    ] * 16


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *[("mp4", "aac"), ("ts", "aac"), ("mkv", "libopus"), ("mkv", "mp3"), ("ts", "ac3")],
        *[("mkv", "pcm_s16le"), ("mkv", "flac"), ("ts", "mp2")],  # These are converted.
    ],
)
def test_the_sound_stays_in_step(tmp_path, suffix, codec):
    times = [5 + number / 10 for number in range(20)]
    path = copy(write_video(tmp_path / f"a.{suffix}", numbered_frames(20), times=times, sound=codec), every=3)
    with av.open(path) as container:
        loud = [frame.time for frame in container.decode(audio=0) if np.abs(frame.to_ndarray()).max() > 0.2]
    assert (loud[0], loud[-1]) == pytest.approx((0.5, 2), abs=0.05)


def test_a_damaged_packet_of_sound_does_not_stop_the_video(tmp_path):
    source = write_video(tmp_path / "a.ts", numbered_frames(20), sound="aac")
    data = bytearray(source.read_bytes())
    first_header = data.index(b"\xff\xf1")
    data[first_header + 2] |= 0x3C  # a sample rate that does not exist
    source.write_bytes(data)
    assert len(read_with_opencv(copy(source))[0]) == 20


def test_an_interruption_leaves_a_playable_file(tmp_path):
    def interrupt(frame):
        if frame.number == 7:
            raise KeyboardInterrupt
        return frame.image

    with pytest.raises(KeyboardInterrupt):
        copy(write_video(tmp_path / "a.mp4", numbered_frames(30), sound="aac"), change=interrupt)
    assert [number_of(image) for image in read_with_opencv(tmp_path / "out:1.mp4")[0]] == [*range(7)]
    assert seconds(tmp_path / "out:1.mp4") == pytest.approx(0.7, abs=0.05)
