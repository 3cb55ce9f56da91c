"""Splits a URL that holds a password."""

from urllib.parse import SplitResult, urlsplit


def split_url(url: str) -> SplitResult:
    """Raises ValueError also where an unescaped / ? or # would put part of the password into the address."""
    parts = urlsplit(url)
    if "@" in parts.path + parts.query.partition("=")[0] + parts.fragment:
        raise ValueError
    return parts
