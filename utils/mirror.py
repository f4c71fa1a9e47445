"""`--mirror_dir`: a second copy of each best model. A marker file in the mirror names the one run that may write it."""

import errno
import filecmp
import json
import shutil
import uuid
from pathlib import Path

from dragoman.utils.checksums import write_directory
from dragoman.utils.config.schema import RunOptions
from dragoman.utils.errors import UserError
from dragoman.utils.files import remove_partial_writes, write_text
from dragoman.utils.logging import is_main_process, logger
from dragoman.utils.run_layout import (
    BEST,
    SUMMARY,
    is_run_directory,
    read_json_object,
    read_run_metadata,
    update_run_metadata,
)

_OWNER_FILE = "owner.json"


def check_mirror(run_directory: Path, options: RunOptions) -> None:
    if not options.mirror_dir or not is_main_process():
        return
    mirror = _get_mirror_path(run_directory, options.mirror_dir)
    if mirror.resolve() == run_directory.resolve() or not _owns_mirror(run_directory, mirror):
        raise UserError(
            f"The mirror {mirror} exists already, and is not the copy of {run_directory}. Give another --mirror_dir."
        )
    try:
        mirror.parent.mkdir(parents=True, exist_ok=True)
        if (mirror / BEST).exists():  # A takeover is recorded now, while the weights are still equal.
            _write_owner(run_directory, mirror)
    except OSError as error:
        raise UserError(f"--mirror_dir {options.mirror_dir} cannot be created: {error.strerror}.") from error


def mirror_best_model(run_directory: Path, options: RunOptions) -> None:
    """A failure only causes a warning, because an unavailable drive must not stop the training."""
    if not options.mirror_dir:
        return
    mirror = _get_mirror_path(run_directory, options.mirror_dir)
    try:
        if not _owns_mirror(run_directory, mirror):
            raise FileExistsError(errno.EEXIST, "it belongs to another run")
        _write_owner(run_directory, mirror)
        remove_partial_writes(mirror)
        with write_directory(mirror / BEST) as directory:
            for path in (run_directory / BEST).iterdir():
                shutil.copyfile(path, directory / path.name)
    except OSError as error:
        logger.warning(
            f"The best model was not copied to {mirror}: {error.strerror}. It is safe in {run_directory / BEST}."
        )


def _owns_mirror(run_directory: Path, mirror: Path) -> bool:
    """A copy of a run has the same id, so the path counts too."""
    owner = read_json_object(mirror / _OWNER_FILE)
    if owner == _describe_run(run_directory) or not (owner or any(mirror.glob("[!.]*"))):
        return True
    # The run may have moved, or be older than the marker. It takes over a mirror that holds its own best weights.
    owner_path = Path(owner.get("run") or read_json_object(run_directory / SUMMARY).get("run") or run_directory)
    if is_run_directory(owner_path) and not owner_path.samefile(run_directory):
        return False
    names = [path.name for path in (mirror / BEST).glob("*.safetensors")]
    return bool(names) and filecmp.cmpfiles(mirror / BEST, run_directory / BEST, names, shallow=False)[0] == names


def _write_owner(run_directory: Path, mirror: Path) -> None:
    if "id" not in read_run_metadata(run_directory):
        update_run_metadata(run_directory, id=uuid.uuid4().hex)
    write_text(mirror / _OWNER_FILE, json.dumps(_describe_run(run_directory)))


def _describe_run(run_directory: Path) -> dict[str, str | None]:
    return {"run": str(run_directory.resolve()), "id": read_run_metadata(run_directory).get("id")}


def _get_mirror_path(run_directory: Path, mirror_dir: str) -> Path:
    return Path(mirror_dir).expanduser() / run_directory.resolve().name
