"""Files and bytes to pixels and back: pictures, video and drawing."""
