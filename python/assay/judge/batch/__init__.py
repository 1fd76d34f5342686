"""Many submissions at once."""

from assay.judge.batch.command import judge_runs

__all__ = ["judge_runs"]
