"""The errors that users meet. Each message names the file, the cause and the remedy."""


class PerfwatchError(Exception):
    """Base of every error that perfwatch raises on purpose.

    The message is in perfwatch's own words, so `str(error)` may be stored and published. What a command,
    a tool, a library or a server said may hold a secret, and so may a command's own text. That goes in
    `outside`, which only `for_log` and a traceback show.
    """

    def __init__(self, message: str, outside: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.__notes__ = [outside.strip()] if outside.strip() else []

    def __str__(self) -> str:
        return f"{self.message} The log has more." if self.__notes__ else self.message

    @property
    def outside(self) -> str:
        """Its own, or else that of the error which it was raised from."""
        if not self.__notes__ and isinstance(self.__cause__, PerfwatchError):
            return self.__cause__.outside
        return "\n".join(self.__notes__)

    @property
    def for_log(self) -> str:
        """For the terminal or a job's log, where CI masks secrets. Never store or publish it."""
        return f"{self.message}\n{self.outside}" if self.outside else self.message


class InputError(PerfwatchError):
    """A file, setting or argument is wrong. The command line exits 2."""


class UnavailableError(PerfwatchError):
    """Something that a verdict needs cannot be had: a GPU, a build, a remote, the history. Exits 3."""


def explained(error: Exception) -> PerfwatchError:
    """Any exception as one of ours, whose message is safe to store and publish."""
    if isinstance(error, PerfwatchError):
        return error
    if isinstance(error, MemoryError):
        return UnavailableError("the machine ran out of memory. Try smaller shapes, or a larger machine.")
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return UnavailableError(
            f"{where}{error.strerror}. Check the path, its permissions and the free space."
        )
    return UnavailableError(
        f"an unexpected {type(error).__name__}. Rerun with --debug, and report it.", outside=str(error)
    )
