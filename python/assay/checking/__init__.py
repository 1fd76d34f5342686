"""From a Python callable to a problem for the C++ pipeline: its structure, its input families and its truth."""
