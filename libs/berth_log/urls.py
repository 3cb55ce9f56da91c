"""Splits a URL that holds a password."""

from urllib.parse import SplitResult, parse_qsl, urlsplit


def split_url(url: str) -> SplitResult:
    """Raises ValueError also where an unescaped / ? # or & would put part of the password into an error."""
    parts = urlsplit(url)
    if "@" in parts.path + parts.query.partition("=")[0] + parts.fragment:
        raise ValueError
    if "@" in parts.query and not (parts.path or parts.username):
        raise ValueError
    parse_qsl(parts.query, strict_parsing=True)  # asyncpg would quote the field that it cannot read.
    return parts
