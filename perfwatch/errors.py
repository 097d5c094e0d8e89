"""The errors that users meet. Each message names the file, the cause and the remedy."""


class PerfwatchError(Exception):
    """Base of every error that perfwatch raises on purpose."""


class InputError(PerfwatchError):
    """A file, setting or argument is wrong. The command line exits 2."""


class UnavailableError(PerfwatchError):
    """Something that a verdict needs cannot be had: a GPU, a build, a remote, the history. Exits 3."""
