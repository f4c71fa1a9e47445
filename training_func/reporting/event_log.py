"""A run's TensorBoard event file: written synchronously, and truncated when the run resumes.

TensorBoard's fast data server ignores the event that marks a restart. So a resumed run copies the events it keeps
into a new file and deletes the old one, and the newest file always holds the run's whole history.
"""

__lazy_modules__ = ["tensorboard.summary.writer.record_writer"]

import io
import os
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dragoman.utils.files import write_file_atomically

_FILE_PREFIX = "events.out.tfevents."
# A record is its length and that length's checksum, then an event and the event's checksum.
_HEADER = struct.Struct("<QI")
_FOOTER_SIZE = 4


class EventLog:
    def __init__(self, directory: Path, should_keep: Callable[[Event], bool]) -> None:
        existing_paths = _list_event_files(directory)
        number = int(existing_paths[-1].suffix[1:]) + 1 if existing_paths else 1
        self._path = directory / f"{_FILE_PREFIX}{number:06}"
        with write_file_atomically(self._path) as temporary_path, temporary_path.open("wb") as file:
            file.write(_serialize_record(Event(wall_time=time.time(), file_version="brain.Event:2")))
            file.writelines(
                record for record, event in _read_records(directory) if event.HasField("summary") and should_keep(event)
            )
        for path in existing_paths:
            path.unlink()

    def append_summary(self, step: int, summary: Summary) -> None:
        record = _serialize_record(Event(wall_time=time.time(), step=step, summary=summary))
        size = self._path.stat().st_size
        try:
            with self._path.open("ab") as file:
                file.write(record)
        except OSError:
            # A partial record would make all later records unreadable.
            os.truncate(self._path, size)
            raise

    def sync_to_disk(self) -> None:
        with self._path.open("ab") as file:
            os.fsync(file.fileno())


def read_events(directory: Path) -> Iterator[Event]:
    return (event for _, event in _read_records(directory))


def _list_event_files(directory: Path) -> list[Path]:
    return sorted(directory.glob(_FILE_PREFIX + "[0-9]" * 6))


def _read_records(directory: Path) -> Iterator[tuple[bytes, Event]]:
    """Read up to the first incomplete record. TensorBoard's reader is slow, as it verifies checksums in Python."""
    files = _list_event_files(directory)
    content, start = files[-1].read_bytes() if files else b"", 0
    while start + _HEADER.size <= len(content):
        end = start + _HEADER.size + _HEADER.unpack_from(content, start)[0] + _FOOTER_SIZE
        if end > len(content):
            return
        try:
            event = Event.FromString(content[start + _HEADER.size : end - _FOOTER_SIZE])
        except DecodeError:
            return
        yield content[start:end], event
        start = end


def _serialize_record(event: Event) -> bytes:
    record = io.BytesIO()
    RecordWriter(record).write(event.SerializeToString())
    return record.getvalue()
