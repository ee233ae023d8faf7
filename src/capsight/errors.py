"""Errors that users can mend. The command prints them without a traceback."""


class CapsightError(Exception):
    """The call, a data set or a model folder is wrong. The message says what to do."""


class PhotoError(CapsightError):
    """One photo cannot be read. The message gives the cause; the caller knows the path."""


class WriterError(PhotoError):
    """The photo is fine, but the server that should write its caption failed."""


class DownloadError(CapsightError):
    """A model is not on this machine, and the hub does not give it."""
