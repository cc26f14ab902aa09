"""Sizes of memory and shares of samples, as people write them."""

import re


def parse_size(value: object) -> int:
    """In bytes. Chip makers write K, KB and KiB alike for 1,024 of them."""
    text = str(value).strip().lower()
    if re.fullmatch(r"0x[0-9a-f]+", text):
        return int(text, 16)
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmg])i?)?b?", text)):
        raise ValueError(f"{value!r} is not a size such as 65536, 64K or 1.5 MiB.")
    return int(float(match[1]) * (1 << 10 * " kmg".index(match[2] or " ")))


def parse_share(text: str) -> float:
    try:
        if 0 <= (value := float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return value
    except ValueError:
        pass
    raise ValueError(f"{text!r} is no share of the samples. Write it as 0.95 or as 95%.")
