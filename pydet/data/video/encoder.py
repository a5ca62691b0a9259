"""Encodes H.264 in MP4 with PyAV."""

from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path

import numpy as np

from pydet.data.video.reader import Video, is_camera
from pydet.data.video.sound import SoundCopier
from pydet.errors import detectors_extra

with detectors_extra():
    import av
    from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

# Without B-frames the last packet is the last frame, whose duration ends the video.
_X264_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
_BT709 = 1  # H.264's number for this colour matrix, and for its primaries and transfer curve


class Encoder:
    """One file. `size` is (width, height), both even, and `interval` the usual seconds between frames."""

    def __init__(self, path: Path, size: tuple[int, ...], like: Video, interval: float) -> None:
        self._clock = like.clock
        self._tick = Fraction(1, like.clock.tick.denominator)
        self._reformatter = VideoReformatter()
        self._latest, self._end = -1, 0.0
        with ExitStack() as stack:
            self._output = stack.enter_context(av.open(f"file:{path}", "w", format="mp4"))
            rate = like.clock.rate / max(1, round(interval * like.clock.rate))
            self._stream = self._output.add_stream("h264", rate, _X264_OPTIONS, time_base=self._tick)
            codec = self._stream.codec_context
            codec.width, codec.height = size
            codec.pix_fmt, codec.color_range = "yuv420p", ColorRange.MPEG
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
            self._sound = None
            if not is_camera(like.name):
                copier = SoundCopier(like.name, like.clock.start, self._output)
                self._sound = stack.enter_context(closing(copier))
            self._open_files = stack.pop_all()

    def add(self, pixels: np.ndarray, time: float, duration: float) -> None:
        picture = self._reformatter.reformat(
            av.VideoFrame.from_ndarray(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        self._latest = max(self._latest + 1, round(time / self._tick))
        self._end = time + duration
        picture.pts, picture.time_base = self._latest, self._tick
        self._output.mux(self._stream.encode(picture))
        if self._sound:
            self._sound.copy_until(time)

    def finish(self) -> None:
        with self._open_files:
            end = min(self._end, float(self._clock.end))  # Fewer frames may be skipped after the last one.
            packets = self._stream.encode(None)
            if packets:
                packets[-1].duration = max(1, round(end / self._tick) - self._latest)
            self._output.mux(packets)
            if self._sound:
                self._sound.copy_until(end)
