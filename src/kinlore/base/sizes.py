"""Amounts of memory and disk, as people write them. A GB is 2**30 bytes, as on a memory module."""

import re

from kinlore.base.errors import InputError, brief

MB, GB = 2**20, 2**30
_SIZE = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*([KMGT])(?:I?B)?\s*", re.IGNORECASE | re.A)


def parse_size(text: str, option: str) -> int:
    match = _SIZE.fullmatch(text)
    amount = int(float(match[1]) * 1024 ** ("KMGT".index(match[2].upper()) + 1)) if match else 0
    if not 0 < amount <= 2**60:
        raise InputError(f"{option} takes an amount such as 500MB or 4GB, not {brief(text)}.")
    return amount


def size(amount: float) -> str:
    if 0 < amount < 100 * 1024:
        return f"{amount / 1024:.1f} KB"
    if amount < 10 * MB:
        return f"{amount / MB:.1f} MB"
    return f"{amount / MB:.0f} MB" if amount < 1000 * MB else f"{amount / GB:,.1f} GB"
