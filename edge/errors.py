"""The exception that commands report without a traceback."""


class FewviewError(Exception):
    """An error that the user can fix. The message states the cause and the fix, and never contains a secret."""
