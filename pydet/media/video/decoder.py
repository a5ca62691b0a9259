"""Opens and decodes videos with PyAV, shows their frames as a player does, and notes what is wrong."""

from collections.abc import Generator, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pydet.errors import InputError, detectors_extra
from pydet.media.bit_depth import to_uint8
from pydet.media.images import MAX_PIXELS

with detectors_extra():
    import av
    from av import VideoFrame
    from av.container import InputContainer
    from av.filter import Graph
    from av.stream import Disposition
    from av.video.reformatter import ColorTrc, VideoReformatter

_MOST_STRETCH = 8  # Beyond this, the stated shape of a pixel is a mistake.
_MOST_BITS_FOR_VIEWING = 12  # Colour video with no more is made for screens, and its contrast is meant.
_HDR_CURVES = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67  # PQ and HLG


class Presentation:
    """How to show the frames of one stream. `pixel_aspect` is a stored pixel's width over its height."""

    def __init__(self, first: VideoFrame, pixel_aspect: Fraction | None) -> None:
        self._stretch = Fraction(1)
        if pixel_aspect and 1 / _MOST_STRETCH <= pixel_aspect <= _MOST_STRETCH:
            self._stretch = pixel_aspect
        self._reformatter = VideoReformatter()
        self._tone_mapper: Graph | None = None

        # The display matrix moves the pixel (x, y) to (a x + c y, b x + d y).
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else memoryview(matrix).cast("i")[:5]
        self._is_sideways = abs(b) > abs(a)
        across, down = (c, b) if self._is_sideways else (a, d)
        self._flipped_axes = tuple(axis for axis, sign in enumerate((down, across)) if sign < 0)

    def to_rgb(self, picture: VideoFrame) -> np.ndarray:
        if picture.color_trc in _HDR_CURVES:
            self._tone_mapper = self._tone_mapper or _tone_mapper_for(picture)
            self._tone_mapper.vpush(picture)
            picture = self._tone_mapper.vpull()
        width = max(1, round(picture.width * self._stretch))
        layout = _layout_for(picture.format)
        pixels = to_uint8(self._reformatter.reformat(picture, width, picture.height, layout).to_ndarray())
        pixels = np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels
        pixels = pixels.swapaxes(0, 1) if self._is_sideways else pixels
        # Always a copy: the decoder may still need its own buffer for the next frame.
        return np.flip(pixels, self._flipped_axes).copy()


def _tone_mapper_for(first: VideoFrame) -> Graph:
    """From HDR to the colours of an ordinary screen. Later frames may have another size."""
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(None, first.width, first.height, first.format, time_base=Fraction(1)),
        graph.add("scale", "out_transfer=bt709:out_primaries=bt709:intent=perceptual:eval=frame"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _layout_for(stored: av.VideoFormat) -> str:
    """A sensor's counts keep their 16 bits, to be scaled as those of a picture are."""
    bits = max((part.bits for part in stored.components), default=8)
    if len(stored.components) == 1 and bits > 8:
        return "gray16le"
    return "rgb48le" if bits > _MOST_BITS_FOR_VIEWING else "rgb24"


# Content decides the format, but only among these: a playlist would make FFmpeg open other files and URLs.
_CONTAINERS = "asf,avi,dv,flv,ivf,matroska,mov,mpeg,mpegts,mxf,ogg,yuv4mpegpipe"
_RAW_STREAMS = "h264,hevc,jpeg_pipe,m4v,mjpeg,mpegvideo"
_STATE_THEIR_DURATION = ("flv", "matroska", "mov", "mxf")
_DURATION_TOLERANCE = Fraction(1, 4)
# Before version 19, PyAV refuses a file whose title is not UTF-8, unless it is told otherwise.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}


class Decoded(NamedTuple):
    picture: av.VideoFrame
    number: int
    time: Fraction
    duration: Fraction


def open_file(name: str) -> InputContainer:
    """Opens a local file, even if its name looks like a URL."""
    options = {"protocol_whitelist": "file", "format_whitelist": f"{_CONTAINERS},{_RAW_STREAMS}"}
    try:
        with Path(name).open("rb") as file:
            if not file.peek(1):
                raise InputError(f"{name}: the file is empty")
        return av.open(f"file:{name}", container_options=options, **_ANY_METADATA)
    except av.FFmpegError as error:
        raise InputError(f"{name}: not a video in a supported format, or its header is missing") from error
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from error


def open_camera(device: str) -> InputContainer:
    try:
        return av.open(device, format="video4linux2")
    except av.FFmpegError as error:
        raise InputError(f"{device}: cannot open this camera: {error.strerror}") from error


def _fraction(ratio: Any) -> Fraction | None:
    """PyAV 19 has a type of its own, which is false where earlier versions give None."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


class Decoder:
    """The frames of a container's main video stream. It owns the container."""

    def __init__(self, container: InputContainer, name: str) -> None:
        self._container, self._name = container, name
        try:
            self._stream = self._main_stream()
        except InputError:
            container.close()
            raise
        self._stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        self._format = container.format.name.split(",")[0]
        self._pixel_aspect = _fraction(self._stream.sample_aspect_ratio)
        self._display: Presentation | None = None
        self._faults = 0
        self._seconds_read = Fraction(0)
        self._decoded = self._decode()
        self.length = self._stream.frames or None
        tick = _fraction(self._stream.time_base) or Fraction(1, av.time_base)
        self.timeline = Timeline(tick, _fraction(self._stream.guessed_rate))
        self.damage: str | None = None

    def __iter__(self) -> Iterator[Decoded]:
        return self._decoded

    def to_rgb(self, picture: av.VideoFrame) -> np.ndarray:
        try:
            self._display = self._display or Presentation(picture, self._pixel_aspect)
            return self._display.to_rgb(picture)
        except av.FFmpegError as error:
            raise InputError(f"{self._name}: cannot convert its colours to RGB: {error.strerror}") from error

    def close(self) -> None:
        self._decoded.close()
        self._container.close()

    def _main_stream(self) -> av.VideoStream:
        streams = [s for s in self._container.streams.video if not s.disposition & Disposition.attached_pic]
        if not streams:
            raise InputError(f"{self._name}: the file has no video stream")
        if not (known := [stream for stream in streams if stream.codec_context is not None]):
            raise InputError(f"{self._name}: its video codec is not supported")
        return max(known, key=lambda stream: stream.codec_context.width * stream.codec_context.height)

    def _decode(self) -> Generator[Decoded, None, None]:
        count = 0
        for packet in chain(self._packets(), [None]):  # None asks for the frames that the codec holds back.
            for picture in self._pictures_in(packet):
                # AVI stores only the times of decoding.
                timestamp = picture.dts if self._format == "avi" else picture.pts
                yield Decoded(picture, count, *self.timeline.advance(timestamp, picture.duration))
                count += 1
        if count == 0:
            raise InputError(f"{self._name}: no frame can be decoded")
        read, stated = float(self.timeline.end), self._stated_seconds()
        if stated - self._seconds_read > _DURATION_TOLERANCE + 1 / self.timeline.rate:
            self.damage = f"the video is truncated: it has {read:.1f} of {float(stated):.1f} seconds"
        elif self._faults:
            self.damage = f"the video is damaged: {count} frames were read, but some may be missing or wrong"

    def _packets(self) -> Iterator[av.Packet]:
        try:
            for packet in self._container.demux():  # All streams: the sound may be longer than the video.
                if (timestamp := packet.pts or packet.dts) and packet.time_base:
                    end = (timestamp + (packet.duration or 0)) * packet.time_base
                    self._seconds_read = max(self._seconds_read, end)
                if packet.size and packet.stream_index == self._stream.index:
                    self._faults += packet.is_corrupt
                    yield packet
        except av.FFmpegError:
            self._faults += 1

    def _pictures_in(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            pictures = self._stream.decode(packet)
        except av.FFmpegError:
            self._faults += 1
            return []
        self._faults += sum(picture.is_corrupt for picture in pictures)
        return pictures

    def _stated_seconds(self) -> Fraction:
        """0 for formats whose duration FFmpeg only estimates."""
        if self._format == "avi":
            return self._stream.frames * self.timeline.tick
        duration = self._container.duration if self._format in _STATE_THEIR_DURATION else None
        return Fraction(duration or 0, av.time_base)


_USUAL_RATE = Fraction(25)


class Timeline:
    """All times are exact fractions of a second.

    Attributes:
        tick: The unit of the video's timestamps.
        rate: Its usual number of frames a second.
        start: The timestamp of the first frame, in seconds.
        end: The time at which the latest frame ends.
    """

    def __init__(self, tick: Fraction, rate: Fraction | None) -> None:
        self.tick = tick
        self.rate = rate or _USUAL_RATE
        self.start = self.end = Fraction(0)
        self._latest: Fraction | None = None
        self._origin: Fraction | None = None

    def advance(self, timestamp: int | None, ticks: int | None) -> tuple[Fraction, Fraction]:
        """The time and the duration of the next frame, from what the file says about it."""
        time = self.end
        if timestamp is not None:
            stated = timestamp * self.tick
            if self._latest is None:
                self._origin = self.start = stated
            elif self._origin is None or stated - self._origin <= self._latest:
                self._origin = stated - self.end  # Timestamps start again where recordings were joined.
            time = stated - self._origin
        duration = ticks * self.tick if ticks and ticks > 0 else 1 / self.rate
        self._latest, self.end = time, time + duration
        return time, duration
