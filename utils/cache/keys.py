"""Cache keys: hashes of an entry's inputs and of the code that builds it."""

import json
from functools import cache
from pathlib import Path

from xxhash import xxh3_128, xxh3_128_hexdigest

from dragoman.utils.errors import UserError


def hash_json(content: object) -> str:
    return xxh3_128_hexdigest(json.dumps(content).encode())


@cache
def hash_source_code(*extra_patterns: str) -> str:
    """Hash the preprocessing code and the modules that match `extra_patterns`.

    Unlike a version number, the hash changes with every edit of the code that builds an entry.
    """
    digest, root = xxh3_128(), Path(__file__).parents[2]
    for pattern in ("pre_processor/**/*.py", "utils/languages.py", *extra_patterns):
        for path in sorted(root.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def create_cache_error(directory: Path, error: OSError) -> UserError:
    return UserError(
        f"Cannot write to the cache in {directory}: {error}. Free disk space, or give another --cache_dir."
    )
