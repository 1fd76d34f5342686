"""Tasks and their judgements in SQLite. One thread uses it at a time."""

import json
import sqlite3
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from assay.judge.job import BadCall, Options
from assay.judge.result import Judgement
from assay.judge.serve.task import Task

DATABASE_VERSION = 1
COMPILE, JUDGE, DONE = "compile", "judge", "done"
SCHEMA = f"""
BEGIN;
CREATE TABLE tasks (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, key TEXT NOT NULL, problem_key TEXT NOT NULL,
    priority INTEGER NOT NULL, stage TEXT NOT NULL, is_running INTEGER NOT NULL DEFAULT 0,
    interruptions INTEGER NOT NULL DEFAULT 0, submitted REAL NOT NULL, started REAL, completed REAL,
    judgement TEXT, task TEXT NOT NULL
);
CREATE INDEX by_stage ON tasks (stage, completed);
PRAGMA user_version = {DATABASE_VERSION};
COMMIT;
"""
RECORD = "number, id, key, stage, is_running, interruptions, submitted, started, completed, judgement"


@dataclass(frozen=True)
class Record:
    number: int
    id: str
    key: str
    stage: str
    is_running: bool
    # How often the server has ended while this task ran.
    interruptions: int
    submitted: float
    started: float | None
    completed: float | None
    judgement: Judgement | None


class Store:
    def __init__(self, path: Path) -> None:
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            version = self._one("PRAGMA user_version")
            if version > DATABASE_VERSION:
                raise BadCall(f"{path} was written by a newer Assay")
            if version == 0 and self._one("SELECT count(*) FROM sqlite_master"):
                raise BadCall(f"{path} is another program's database")
            self._database.execute("PRAGMA journal_mode = WAL")
            if version == 0:
                self._database.executescript(SCHEMA)
            self._write("UPDATE tasks SET is_running = 0, interruptions = interruptions + 1 WHERE is_running")
        except sqlite3.Error as error:
            raise BadCall(f"{path}: {error}") from error

    def _one(self, query: str, *values: object) -> Any:
        row = self._database.execute(query, values).fetchone()
        return row and row[0]

    def _write(self, statement: str, *values: object) -> None:
        with self._database:
            self._database.execute(statement, values)

    def _records(self, clause: str, *values: object) -> list[Record]:
        rows = self._database.execute(f"SELECT {RECORD} FROM tasks {clause}", values)
        return [Record(*row[:-1], judgement=row[-1] and json.loads(row[-1])) for row in rows]  # type: ignore[misc]

    def get(self, task_id: str) -> Record | None:
        return next(iter(self._records("WHERE id = ?", task_id)), None)

    def unfinished(self) -> list[Record]:
        return self._records("WHERE stage IN (?, ?) ORDER BY is_running DESC, priority DESC, number", COMPILE, JUDGE)

    def latest(self, count: int) -> list[Record]:
        return self._records("WHERE stage = ? ORDER BY completed DESC LIMIT ?", DONE, count)

    def count(self, *stages: str) -> int:
        return sum(self._one("SELECT count(*) FROM tasks WHERE stage = ?", stage) for stage in stages)

    def add(self, tasks: list[Task]) -> None:
        """All or none. Each replaces a task of its id."""
        columns = "id, key, problem_key, priority, stage, submitted, task"
        with self._database:
            for task in tasks:
                stage = COMPILE if task.builds_an_extension or task.options.compile_only else JUDGE
                values = (
                    task.id,
                    task.key,
                    task.problem_key,
                    task.priority,
                    stage,
                    time.time(),
                    json.dumps(asdict(task)),
                )
                self._database.execute(f"INSERT OR REPLACE INTO tasks ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", values)

    def take(self, stage: str, preferred_problem: str) -> Task | None:
        order = "priority DESC, problem_key = ? DESC, number"
        query = f"SELECT number FROM tasks WHERE stage = ? AND NOT is_running ORDER BY {order} LIMIT 1"
        if (number := self._one(query, stage, preferred_problem)) is None:
            return None
        self._write(
            "UPDATE tasks SET is_running = 1, started = coalesce(started, ?) WHERE number = ?", time.time(), number
        )
        fields = json.loads(self._one("SELECT task FROM tasks WHERE number = ?", number))
        options = Options(**fields["options"] | {"families": tuple(fields["options"]["families"])})
        return Task(**fields | {"options": options})

    def pass_on(self, task_id: str) -> None:
        self._write("UPDATE tasks SET stage = ?, is_running = 0 WHERE id = ?", JUDGE, task_id)

    def finish(self, task_id: str, judgement: Judgement) -> None:
        change = "stage = ?, is_running = 0, completed = ?, judgement = ?"
        self._write(f"UPDATE tasks SET {change} WHERE id = ?", DONE, time.time(), json.dumps(judgement), task_id)
