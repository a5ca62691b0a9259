"""The pictures that a model was trained on, as its file stores them."""

import base64

from pydet.inference.predictor import Predictor
from pydet.media.images import FINGERPRINT_BYTES


def _as_text(fingerprints: frozenset[bytes] | None) -> str | None:
    return None if fingerprints is None else base64.b64encode(b"".join(sorted(fingerprints))).decode()


def fingerprints_in(text: str | None, length: int = FINGERPRINT_BYTES) -> frozenset[bytes] | None:
    if text is None:
        return None
    joined = base64.b64decode(text, validate=True)
    return frozenset(joined[at : at + length] for at in range(0, len(joined), length))


def pictures_of(model: Predictor) -> dict[str, str | None]:
    return {name: _as_text(getattr(model, name)) for name in ("trained_on", "trained_on_looks")}
