"""Label files to samples and back: discovery, checks, identity and splits."""
