"""What every call of the Python API shares: keywords to a config, and isolation from the caller's process."""

import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dragoman.pre_processor.formats.in_memory import InMemoryWriter
from dragoman.utils.config.resolution import resolve_config
from dragoman.utils.config.schema import Config
from dragoman.utils.errors import UserError
from dragoman.utils.global_state import isolate_global_state
from dragoman.utils.host import limit_tokenizer_threads
from dragoman.utils.interrupts import Interrupted
from dragoman.utils.process import report_full_disk


@contextmanager
def open_api_call(options: Mapping[str, Any], mode: str) -> Iterator[tuple[Config, Callable[[str], str]]]:
    """Yield the config, and a function that replaces the temporary paths of in-memory data by their keywords."""
    try:
        with tempfile.TemporaryDirectory(prefix="dragoman") as directory, isolate_global_state(), report_full_disk():
            writer = InMemoryWriter(Path(directory))
            config = resolve_config(writer.convert_options(options, mode), mode)
            limit_tokenizer_threads(config.num_workers)
            yield config, writer.replace_paths
    except UserError as error:
        error.args = (writer.replace_paths(str(error)),)
        raise
    except Interrupted as interruption:
        if interruption.signal_number != signal.SIGINT:
            signal.raise_signal(interruption.signal_number)  # It was only deferred: the caller's handler applies.
        raise KeyboardInterrupt from None
