"""What a sweep raises before it starts any work."""

from mtc.model.errors import Error


class TableError(Error, ValueError):
    """A table can't be read or written, or does not fit its task."""
