"""Streams result rows to standard output, or to a file that a later run goes on with."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from capsight.errors import CapsightError
from capsight.io.atomic import write_atomically
from capsight.io.rows import Format, Row, RowFormat


class Output:
    def __init__(
        self, file: Path | None, rows: RowFormat, overwrite: bool, advise_overwrite: bool = True
    ) -> None:
        """Reads what the file already has, and writes nothing yet."""
        self.file, self._rows, self._advise_overwrite = file, rows, advise_overwrite
        self._lines: list[str] = []
        self._done: set[str] = set()
        if not file or overwrite or not file.is_file() or not file.stat().st_size:
            return
        text = file.read_bytes().decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
        self._rows = rows.as_in(text)
        try:
            for path, line in self._rows.finished(text):
                self._done.add(_identity(path))
                self._lines.append(line)
        except ValueError as error:
            raise self._foreign(str(error)) from error
        if not self._lines and "\n" not in text and not text.startswith('{"path"'):
            raise self._foreign("it has no result")
        if rows.form is Format.text and self._lines and not any(map(os.path.exists, self._done)):
            raise self._foreign("it names no photo that exists")

    def has(self, photo: Path) -> bool:
        return _identity(photo) in self._done

    @contextmanager
    def writing(self) -> Iterator[Callable[[Row], None]]:
        """Rows of errors from an earlier run are dropped, since those photos are tried again."""
        first = not self._lines
        with self._open() as emit:

            def write(row: Row) -> None:
                nonlocal first
                if line := self._rows.line(row, first):
                    emit(line)
                    first = False

            try:
                yield write
            finally:
                emit(self._rows.footer)

    @contextmanager
    def _open(self) -> Iterator[Callable[[str], None]]:
        if self.file is None:
            sys.stdout.write(self._rows.header)
            yield lambda text: print(text, end="", flush=True)
            return
        start = _encoded(self._rows.header + "".join(self._lines))
        self._lines.clear()
        is_stream = self.file.exists() and not self.file.is_file()  # Such as /dev/stdout.
        if not is_stream:
            write_atomically(self.file, start)
        try:
            with self.file.open("ab") as file:
                file.write(start if is_stream else b"")

                def emit(text: str) -> None:
                    file.write(_encoded(text))
                    file.flush()

                yield emit
        except OSError as error:
            message = f"{self.file}: {error.strerror}. The same command goes on from here."
            raise CapsightError(message) from error

    def _foreign(self, reason: str) -> CapsightError:
        replace = " --overwrite replaces it." if self._advise_overwrite else ""
        return CapsightError(
            f"{self.file} exists, and is not this command's {self._rows.form} output: {reason}. "
            f"Use the same flags to go on with it, or another name.{replace}"
        )


def _identity(path: str | Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 - Links to one photo are rows of their own.


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
