"""Failures of a single input file."""


class UnreadableImageError(Exception):
    """The content cannot be decoded. The message gives the reason."""


class NotAnImageError(UnreadableImageError):
    """The content has no recognised image header."""
