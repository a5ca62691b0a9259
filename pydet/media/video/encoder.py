"""Encodes H.264 in MP4 with PyAV, and copies the sound."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from pathlib import Path

import numpy as np

from pydet.errors import detectors_extra
from pydet.media.video.decoder import open_file
from pydet.media.video.reader import Video, is_camera

with detectors_extra():
    import av
    from av.container import OutputContainer
    from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

_MP4_CODECS = ("aac", "ac3", "alac", "eac3", "mp3", "opus")
_AAC_RATE = 48_000


class SoundCopier:
    """Copies the first sound track of the file `name`, whose timestamp `start` becomes time 0.

    A track that MP4 cannot hold is converted to AAC.
    """

    def __init__(self, name: str, start: Fraction, output: OutputContainer) -> None:
        self._input, self._output = open_file(name), output
        self._packets: Iterator[tuple[Fraction, av.Packet]] = iter(())
        if self._input.streams.audio:
            source = self._input.streams.audio[0]
            codec = source.codec_context
            packets = self._input.demux(source)
            if codec is None or not codec.sample_rate:
                warnings.warn(f"{name}: its audio cannot be decoded, so it is left out", stacklevel=2)
            elif codec.codec.canonical_name in _MP4_CODECS:
                self._packets = _moved(packets, output.add_stream_from_template(source), start)
            else:
                target = output.add_stream("aac", _AAC_RATE, layout="stereo")
                self._packets = _moved(_converted(packets, target), target, start)
        self._next = next(self._packets, None)

    def copy_until(self, time: float) -> None:
        while self._next is not None and self._next[0] < time:
            packet, self._next = self._next[1], next(self._packets, None)
            with suppress(av.InvalidDataError):  # A damaged packet leaves a moment of silence.
                self._output.mux(packet)

    def close(self) -> None:
        self._input.close()


def _converted(packets: Iterable[av.Packet], target: av.AudioStream) -> Iterator[av.Packet]:
    for packet in packets:
        with suppress(ValueError):  # A packet that is damaged, or has another format, leaves silence.
            for sound in packet.decode():
                yield from target.encode(sound)
    yield from target.encode(None)


def _moved(
    packets: Iterable[av.Packet], target: av.AudioStream, start: Fraction
) -> Iterator[tuple[Fraction, av.Packet]]:
    """Each packet with its time in the output."""
    latest = None
    with suppress(av.FFmpegError):  # The reader of the frames reports damage.
        for packet in packets:
            if packet.pts is None or not packet.time_base or packet.is_corrupt:
                continue
            timestamp = packet.pts - round(start / packet.time_base)
            is_in_order = latest is None or timestamp > latest
            if is_in_order and timestamp + (packet.duration or 0) >= 0:
                packet.pts = packet.dts = latest = timestamp
                packet.stream = target
                yield timestamp * packet.time_base, packet


# Without B-frames the last packet is the last frame, whose duration ends the video.
# Encoding takes longer than a small detector. A slower preset would make the file smaller, and no better.
_X264_OPTIONS = {"preset": "ultrafast", "crf": "22", "bf": "0"}
_BT709 = 1  # H.264's number for this colour matrix, and for its primaries and transfer curve


class Encoder:
    """One file. `size` is (width, height), both even, and `interval` the usual seconds between frames."""

    def __init__(self, path: Path, size: tuple[int, ...], like: Video, interval: float, comment: str) -> None:
        self._timeline = like.timeline
        self._tick = Fraction(1, like.timeline.tick.denominator)
        self._reformatter = VideoReformatter()
        self._latest, self._end = -1, 0.0
        with ExitStack() as stack:
            self._output = stack.enter_context(av.open(f"file:{path}", "w", format="mp4"))
            self._output.metadata["comment"] = comment
            rate = like.timeline.rate / max(1, round(interval * like.timeline.rate))
            self._stream = self._output.add_stream("h264", rate, _X264_OPTIONS, time_base=self._tick)
            codec = self._stream.codec_context
            codec.width, codec.height = size
            codec.pix_fmt, codec.color_range = "yuv420p", ColorRange.MPEG
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
            self._sound = None
            if not is_camera(like.name):
                copier = SoundCopier(like.name, like.timeline.start, self._output)
                self._sound = stack.enter_context(closing(copier))
            self._open_files = stack.pop_all()

    def add(self, pixels: np.ndarray, time: float, duration: float) -> None:
        """`pixels` is [H,W,4], of which the last channel is not used."""
        picture = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "rgba"),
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
            end = min(self._end, float(self._timeline.end))  # Fewer frames may be skipped after the last one.
            packets = self._stream.encode(None)
            if packets:
                packets[-1].duration = max(1, round(end / self._tick) - self._latest)
            self._output.mux(packets)
            if self._sound:
                self._sound.copy_until(end)
