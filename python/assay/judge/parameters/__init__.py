"""Gives the reference and a submission the same parameters, and varies them."""
