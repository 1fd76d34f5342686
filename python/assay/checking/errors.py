"""Failures that are not the candidate's."""


class BadCall(Exception):
    """The problem or the call is at fault: exit code 2."""


class CheckError(Exception):
    """The check cannot be made: the reference raises, or the call makes no sense. It says nothing about the kernel."""


class NoRoom(Exception):
    """The check itself lacks memory."""
