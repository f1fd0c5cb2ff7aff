"""A file that a person saved, as text."""

from charset_normalizer import from_bytes

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def decode_text(data: bytes) -> str:
    """Raises ValueError if `data` is text in none of the encodings that editors save."""
    # By default it gives up on text with many symbols, which a short YAML file is. And a comment
    # that names an encoding outlives the editor that changes it.
    match = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError("save it as UTF-8")
    return str(match)
