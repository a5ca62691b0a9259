"""Small videos for the tests, and OpenCV as a second reader."""

from fractions import Fraction

import av
import cv2
import numpy as np

SAMPLE_RATE = 48_000


def numbered_frames(count, size=(64, 48)):
    """Flat grey pictures, from which `number_of` tells their place. There are at most 40."""
    return [np.full((size[1], size[0], 3), 10 + 6 * number, np.uint8) for number in range(count)]


def number_of(image):
    return round((np.median(image) - 9) / 6)


def write_video(
    path,
    frames,
    *,
    rate=10,
    times=None,
    codec="libx264",
    pixels="yuv420p",
    given="rgb24",
    sound=None,
    options=None,
    **tags,
):
    """Writes arrays whose layout is `given`, in the format that the suffix names.

    `times` are in seconds. `sound` is a codec, for a tone that starts half a second after the first frame.
    `options` go to the container, and `tags` are set on the encoder.
    """
    tick = 1 / Fraction(rate) if times is None else Fraction(1, 1000)
    times = times or [number * tick for number in range(len(frames))]
    with av.open(f"file:{path}", "w", container_options=options) as output:
        stream = output.add_stream(codec, rate, time_base=tick)
        height, width = frames[0].shape[:2]
        for name, value in {"height": height, "width": width, "pix_fmt": pixels, **tags}.items():
            setattr(stream.codec_context, name, value)
        if sound:
            write_tone(output, sound, times[0], times[-1] + 1 / rate)
        for image, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(image, given)
            frame.pts, frame.time_base = round(time / tick), tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def write_tone(output, codec, start, end):
    stream = output.add_stream(codec, SAMPLE_RATE, layout="mono")
    seconds = np.arange(round((end - start) * SAMPLE_RATE)) / SAMPLE_RATE
    samples = 0.5 * np.sin(2 * np.pi * 440 * seconds) * (seconds >= 0.5)
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
    frame.pts = round(start * SAMPLE_RATE)
    output.mux(stream.encode(frame) + stream.encode(None))


def read_with_opencv(path):
    """The RGB frames, and their times in seconds."""
    capture, images, times = cv2.VideoCapture(str(path)), [], []
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 has it off.
    while (image := capture.read()[1]) is not None:
        images.append(image[..., ::-1])
        times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    capture.release()
    return images, times
