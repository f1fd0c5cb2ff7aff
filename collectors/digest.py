"""Short, stable names for things."""


def digest(*parts: object) -> str:
    """40 bits of FNV-1a. Job ids are made of it, and users' series hold them: keep the values."""
    value = 0xCBF29CE484222325
    for byte in ascii(parts).encode():
        value = (value ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    return f"{(value ^ value >> 24) & 0xFFFFFFFFFF:010x}"
