"""A file that a person saved, as text."""

from string import printable

from charset_normalizer import from_bytes

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def decode_text(data: bytes) -> str:
    """Raises ValueError if `data` is text in none of the encodings that editors save."""
    # By default it gives up on text with many symbols, which a short YAML file is. And a comment
    # that names an encoding outlives the editor that changes it.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    if not readings:
        raise ValueError("save it as UTF-8")
    # Settings are mostly ASCII. The library's own ranking is for prose, and reads `°C` as `Â°C`.
    return min(map(str, readings), key=lambda text: sum(c not in printable for c in text))
