"""The pictures that a model was trained on, as its file stores them."""

import base64

from pydet.media.images import FINGERPRINT_BYTES


def fingerprints_as_text(fingerprints: frozenset[bytes] | None) -> str | None:
    return None if fingerprints is None else base64.b64encode(b"".join(sorted(fingerprints))).decode()


def fingerprints_in(text: str | None) -> frozenset[bytes] | None:
    if text is None:
        return None
    joined = base64.b64decode(text, validate=True)
    return frozenset(joined[at : at + FINGERPRINT_BYTES] for at in range(0, len(joined), FINGERPRINT_BYTES))
