"""Video files and cameras in, and annotated videos out. PyAV is imported only when one is opened."""

from pydet.media.video.reader import VIDEO_SUFFIXES, Frame, Video, is_camera, is_video

__all__ = ["VIDEO_SUFFIXES", "Frame", "Video", "is_camera", "is_video"]
