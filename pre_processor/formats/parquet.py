"""Parquet, flat or with a `translation` column."""

import io
from collections.abc import Iterator
from functools import partial

import pyarrow
import pyarrow.parquet

from dragoman.pre_processor.formats.base import Corpus, ReadOptions
from dragoman.pre_processor.formats.labels import find_table_languages
from dragoman.pre_processor.formats.records import Record, open_records
from dragoman.pre_processor.formats.streams import check_expansion
from dragoman.pre_processor.formats.text import InputFile
from dragoman.utils.errors import UserError


def open_parquet(file: InputFile, options: ReadOptions) -> list[Corpus]:
    return [
        open_records(file.name, [file], partial(_read_records, file), options, find_table_languages(file.path, options))
    ]


def _read_records(file: InputFile) -> Iterator[Record]:
    with file.open() as stream:
        try:
            seekable_stream = stream if stream.seekable() else io.BytesIO(stream.read())
            parquet = pyarrow.parquet.ParquetFile(seekable_stream, buffer_size=1 << 20, pre_buffer=False)
            row_groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            stored_size = file.get_stored_size()
            check_expansion(sum(group.total_byte_size for group in row_groups), stored_size, file.name)
            # The metadata counts a dictionary-encoded text once, so the decoded size is checked too, in small batches.
            decoded_size, first_number = 0, 1
            for batch in parquet.iter_batches(128, use_threads=False):
                decoded_size += batch.get_total_buffer_size()
                check_expansion(decoded_size, stored_size, file.name)
                yield from enumerate(batch.to_pylist(maps_as_pydicts="lossy"), first_number)
                first_number += batch.num_rows
        except pyarrow.ArrowException as error:
            raise UserError(f"Cannot read {file.name} as Parquet ({error}). Download or write it again.") from None
