import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from pathlib import Path

import pyarrow

from dragoman.pre_processor.corpus.sources import open_sources
from dragoman.utils.config.schema import Config

COMPRESSORS = {
    ".gz": gzip.compress,
    ".tgz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}
PAIRS = [
    ("Good morning, Anna.", "Guten Morgen, Anna."),
    ('She said "stop"; he left.', "Sie sagte „Halt“; er ging."),
    ("The oil costs 5 €.", "Das Öl kostet 5 €."),
    ("Close the door", "Schließ die Tür"),
]


def write_file(name, content, encoding="utf-8"):
    data = content if isinstance(content, bytes) else content.encode(encoding)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(COMPRESSORS.get(Path(name).suffix, bytes)(data))
    return name


def write_archive(name, members):
    buffer = io.BytesIO()
    members = {key: value if isinstance(value, bytes) else value.encode() for key, value in members.items()}
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for member_name, content in members.items():
                archive.writestr(member_name, content)
    else:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for member_name, content in members.items():
                info = tarfile.TarInfo(member_name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return write_file(name, buffer.getvalue())


def format_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def open_data_sources(*paths, model_languages=None, **flags):
    return open_sources(Config(train_file=(paths,) if paths else (), **flags), model_languages)


def open_corpus(*paths, **flags):
    (corpus,) = open_data_sources(*paths, **flags).train
    return corpus


def get_texts(*corpora):
    return [(pair.source, pair.target) for corpus in corpora for pair in corpus]


def read_pairs(*paths, **flags):
    return get_texts(*open_data_sources(*paths, **flags).train)


def read_languages(*paths, **flags):
    sources = open_data_sources(*paths, **flags)
    return None if sources.languages_assumed else (sources.source_lang, sources.target_lang)


def swap_sides(rows):
    return [(target, source) for source, target in rows]
