"""The cases of scripts/check_published.py."""
