"""A connection that threads take turns on, and that is never open across a fork.

SQLite tracks its file locks in process memory. A child that inherited an open connection would believe
that it holds its parent's locks, even on a new connection, so each one is closed before a fork.
"""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from vernllm.caches._sqlite.file import BUSY_SECONDS, empty_if_ours, has_code, open_cache

T = TypeVar("T")


class Handle:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self.lock = threading.Lock()
        _forks.watch(self)

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if not self.lock.acquire(timeout=BUSY_SECONDS):
            raise sqlite3.OperationalError(f"{self._path}: database is locked")
        try:
            self._db = self._db or open_cache(self._path)
            return work(self._db)
        except BaseException as error:
            self.disconnect()  # Ends any transaction, and the next use looks at the file afresh.
            if isinstance(error, UnicodeDecodeError):  # SQLite's message quoted a damaged schema.
                raise self._damaged("malformed database schema", repairable=True) from None
            if type(error) is sqlite3.DatabaseError:
                raise self._damaged(str(error), repairable=has_code(error, sqlite3.SQLITE_CORRUPT)) from None
            if isinstance(error, sqlite3.Error):
                raise type(error)(f"{self._path}: {error}") from None
            raise
        finally:
            self.lock.release()

    def _damaged(self, fault: str, *, repairable: bool) -> sqlite3.Error:
        emptied = repairable and empty_if_ours(self._path)
        remedy = "it has been emptied" if emptied else "it is left as it is, and unused until it is removed"
        return sqlite3.DatabaseError(f"{self._path}: {fault}; {remedy}")

    def disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()

    __del__ = disconnect

    def close(self) -> None:
        with self.lock:
            self.disconnect()


class _Forks:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._handles = weakref.WeakSet[Handle]()
        self._paused: list[Handle] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._pause, after_in_parent=self._resume, after_in_child=self._resume)

    def watch(self, handle: Handle) -> None:
        with self._lock:
            self._handles.add(handle)

    def _pause(self) -> None:
        self._lock.acquire()
        for handle in list(self._handles):
            handle.lock.acquire()
            self._paused.append(handle)
            handle.disconnect()

    def _resume(self) -> None:
        while self._paused:
            self._paused.pop().lock.release()
        self._lock.release()


_forks = _Forks()
