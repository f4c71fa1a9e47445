"""The exceptions that the command line reports without a traceback."""


class UserError(Exception):
    """Invalid input. The message names the file, line or flag, its value, and the remedy.

    The command prints it and exits with status 2.
    """


class RankError(RuntimeError):
    """A process that `--num_processes` started has crashed or was killed."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status
