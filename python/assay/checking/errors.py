"""Failures that are not the candidate's."""


class BadCall(Exception):
    """The problem or the call is at fault: exit code 2."""


class CheckError(Exception):
    """The check cannot be made: the reference raises, or the call makes no sense. It says nothing about the kernel."""


class NoRoom(Exception):
    """The check itself lacks memory."""


class Mismatch(Exception):
    """The candidate's results are not of the reference's kind, so their values cannot be compared."""

    def __init__(self, tensor: str, text: str) -> None:
        super().__init__(f"{tensor}: {text}")
        self.tensor, self.text = tensor, text
