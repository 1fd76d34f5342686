"""Failures that are not the candidate's."""


class BadCall(Exception):
    """The problem or the call is at fault: exit code 2."""


class NoRoom(Exception):
    """The check itself lacks memory."""
