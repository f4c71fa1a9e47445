"""Checksums that detect corrupt files: a manifest for a directory, or a sidecar for a single file.

Files that were stored without a checksum pass verification.
"""

__lazy_modules__ = ["concurrent.futures"]

import json
import mmap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from dragoman.utils.files import write_directory_atomically, write_text

MANIFEST = "dragoman_checksums.json"
_MODEL_CARD = "README.md"  # added to a saved model later, and meant to be edited
_BLOCK_SIZE = 16 << 20
_MAX_THREADS = 8


def compute_checksum(path: Path) -> str:
    """Return the XXH3-128 of the concatenated XXH3-128 digests of the file's blocks, which are hashed in parallel."""
    size = path.stat().st_size
    with path.open("rb") as file:

        def hash_block(offset: int) -> bytes:
            length = min(_BLOCK_SIZE, size - offset)
            with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=offset) as block:
                return xxh3_128_digest(block)

        offsets = range(0, size, _BLOCK_SIZE)
        if len(offsets) <= 1:
            return xxh3_128_hexdigest(b"".join(map(hash_block, offsets)))
        with ThreadPoolExecutor(_MAX_THREADS) as pool:
            return xxh3_128_hexdigest(b"".join(pool.map(hash_block, offsets)))


def write_manifest(directory: Path) -> None:
    write_text(directory / MANIFEST, _build_manifest(directory))


@contextmanager
def write_directory(path: Path) -> Iterator[Path]:
    """An atomic write with a manifest. While existing files are replaced there is none, so it is never stale."""
    is_replacement = path.exists()
    with write_directory_atomically(path) as directory:
        yield directory
        manifest = _build_manifest(directory)
        if is_replacement:
            (directory / MANIFEST).unlink(missing_ok=True)
            (path / MANIFEST).unlink(missing_ok=True)
        else:
            (directory / MANIFEST).write_text(manifest)
    if is_replacement:
        write_text(path / MANIFEST, manifest)


def find_corruption(directory: Path, editable_suffixes: tuple[str, ...] = ()) -> str | None:
    """Describe the first file that differs from the manifest, or return None.

    A JSON file whose name ends with one of `editable_suffixes` only has to parse.
    """
    manifest = _read_optional(directory / MANIFEST)
    if manifest is None:
        return None
    try:
        checksums = json.loads(manifest)["xxh3_blocks"].items()
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"{MANIFEST} is not a valid manifest"
    problems = (_verify_file(directory, name, checksum, editable_suffixes) for name, checksum in checksums)
    problem = next(filter(None, problems), None)
    # A running trainer may have replaced the directory during the verification.
    return problem if problem and _read_optional(directory / MANIFEST) == manifest else None


@contextmanager
def update_sidecar(path: Path) -> Iterator[None]:
    """Store the checksum of the file that the block writes to `path`."""
    get_sidecar_path(path).unlink(missing_ok=True)
    yield
    write_text(get_sidecar_path(path), compute_checksum(path))


def matches_sidecar(path: Path) -> bool:
    expected = _read_optional(get_sidecar_path(path))
    return expected is None or expected == compute_checksum(path).encode()


def get_sidecar_path(path: Path) -> Path:
    return path.with_suffix(".checksum")


def _build_manifest(directory: Path) -> str:
    paths = (path for path in sorted(directory.rglob("[!.]*")) if path.name not in (MANIFEST, _MODEL_CARD))
    checksums = {path.relative_to(directory).as_posix(): compute_checksum(path) for path in paths if path.is_file()}
    return json.dumps({"xxh3_blocks": checksums}, indent=2) + "\n"


def _verify_file(directory: Path, name: str, checksum: str, editable_suffixes: tuple[str, ...]) -> str | None:
    try:
        if name.endswith(editable_suffixes):
            json.loads((directory / name).read_bytes())
        elif compute_checksum(directory / name) != checksum:
            return f"{name} does not match its checksum"
    except (FileNotFoundError, IsADirectoryError):
        return f"{name} is missing"
    except OSError as error:
        return f"{name} cannot be read: {error.strerror}"
    except ValueError:
        return f"{name} is not valid JSON"
    return None


def _read_optional(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
