"""Options as YAML. A value has its option's type, not YAML's: `no` is Norwegian, and `3e-4` is a number."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from dragoman.utils.config.introspection import (
    Option,
    format_suggestion,
    get_all_options,
    get_default,
    get_flag_names,
    get_option_shape,
)
from dragoman.utils.config.schema import MODEL_DECODING, Config
from dragoman.utils.config.validation import EXCLUSIVE_OPTIONS, REQUIRED_OPTIONS
from dragoman.utils.errors import UserError

FORMAT_VERSION = 1
MAX_CONFIG_BYTES = 4 << 20
# The key under which a run records its `explicit` values, which the user set, and its other, `derived` values.
PROVENANCE = "provenance"

Settings = dict[str, Any]

# These belong to one command, so a repeat of the run must not inherit them.
_UNSTORED_OPTIONS = ("output_dir", "config", "unset", "resume", "json", "dashboard", "input", "output")
_PATH_OPTIONS = (
    *("train_file", "valid_file", "test_file", "general_file", "source_text", "target_text"),
    *("hypotheses", "references", "cache_dir", "mirror_dir"),
)
_PATH_OR_ID_OPTIONS = ("model", "dataset", "tokenizer", "teacher", "reverse_teacher")
# The values of runs that predate these options. A preset must not replace them.
_LEGACY_VALUES = {"token_dropout": 0.0}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


def read_settings(path: Path) -> Settings:
    """Return the non-null options of a file. A run's file adds `format_version` and, after 0.3.0, `PROVENANCE`."""
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise UserError(f"{path} exceeds {MAX_CONFIG_BYTES >> 20} MiB, the limit of a config file. Check the path.")
        root = yaml.compose(content, yaml.SafeLoader)
        settings = _parse_mapping(root, path) if root else {}
    except OSError as error:
        raise UserError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}") from error
    except RecursionError:
        raise UserError(f"{path} is nested too deeply. A value is at most a list of lists.") from None
    return _LEGACY_VALUES | settings if "format_version" in settings else settings


def check_format_version(version: object, path: Path) -> int:
    if str(version) != str(FORMAT_VERSION):
        raise UserError(
            f"{path} has format version {version}, and this release reads {FORMAT_VERSION}. Upgrade Dragoman."
        )
    return FORMAT_VERSION


def merge_overrides(stored: Settings, overrides: Settings) -> Settings:
    """Return `stored` updated with `overrides`, without the options that these unset, exclude or leave unusable."""
    removed_names = {"format_version", PROVENANCE, *overrides.get("unset", ())}
    for names in EXCLUSIVE_OPTIONS:
        if overrides.keys() & names:
            removed_names.update(names)
    disabled_names = {name for name in removed_names | overrides.keys() if not overrides.get(name, get_default(name))}
    removed_names.update(name for name, required_name in REQUIRED_OPTIONS.items() if required_name in disabled_names)
    return {name: value for name, value in stored.items() if name not in removed_names} | overrides


def get_stored_value(stored: Settings, name: str) -> Any:
    """A run that predates an option ran with its default."""
    return stored.get(name, get_default(name))


def extract_settings(config: Config) -> Settings:
    """An option that is still to be inherited from the model is None, because a stored value prevents inheritance."""
    names = (name for name in get_all_options() if name not in _UNSTORED_OPTIONS)
    unresolved = {name: None for name in MODEL_DECODING if not config.has_value(name)}
    return {name: to_stored_value(name, getattr(config, name)) for name in names} | unresolved


def format_run_config(config: Config) -> str:
    """Return the text of a run's config.yaml."""
    settings = extract_settings(config)
    if not config.has_provenance:
        return format_yaml(settings)
    # The values are recorded too, so that a later edit of the file counts as the user's.
    provenance: dict[str, Settings] = {"explicit": {}, "derived": {}}
    for name, value in settings.items():
        if name in config.explicit_keys:
            provenance["explicit"][name] = value
        elif value not in (None, get_default(name)):
            provenance["derived"][name] = value
    record = yaml.safe_dump({PROVENANCE: provenance}, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return f"{format_yaml(settings)}\n# What the user set, and what the run derived. Edit the values above.\n{record}"


def format_yaml(settings: Mapping[str, Any]) -> str:
    return yaml.safe_dump({"format_version": FORMAT_VERSION, **settings}, sort_keys=False, allow_unicode=True)


def to_stored_value(name: str, value: Any) -> Any:
    """Paths are stored as absolute paths, so that a run can be resumed or repeated from any directory."""
    if name == "extra_valid":
        return tuple((*arguments[:1], *to_stored_value("valid_file", arguments[1:])) for arguments in value)
    if isinstance(value, tuple):
        return tuple(to_stored_value(name, item) for item in value)
    if value and (name in _PATH_OPTIONS or (name in _PATH_OR_ID_OPTIONS and Path(value).expanduser().exists())):
        return os.path.normpath(Path(value).expanduser().absolute())
    return value


def _parse_mapping(mapping: yaml.Node, path: Path) -> Settings:
    if not isinstance(mapping, yaml.MappingNode):
        raise UserError(f"{path} must hold lines such as `epochs: 3`, with a space after the colon.")
    options = {flag.lstrip("-"): option for option in get_all_options().values() for flag in get_flag_names(option)}
    settings: Settings = {}
    for key, node in mapping.value:
        location = f"{path} line {key.start_mark.line + 1}"
        if not _is_scalar(key):
            raise UserError(f"{location}: a key must be the name of an option, not a list or mapping.")
        name = key.value.lstrip("-").replace("-", "_").lower()
        name = options[name].name if name in options else name
        if name in settings:
            raise UserError(f"{location}: {name} is set twice. Remove one.")
        if name == "format_version":
            settings[name] = check_format_version(node.value, path)
        elif name == PROVENANCE:
            settings[name] = _parse_provenance(node, path, location)
        elif name in ("mode", "config", "unset"):
            raise UserError(f"{location}: the {name} is given on the command line only. Remove this line.")
        elif name not in options:
            raise UserError(f"{location}: there is no setting {name}.{format_suggestion(name, options)} See --help.")
        elif not node.tag.endswith(":null"):
            settings[name] = _parse_value(node, options[name], get_option_shape(options[name])[1], location)
    return settings


def _parse_provenance(node: yaml.Node, path: Path, location: str) -> tuple[Settings, Settings]:
    sections = node.value if isinstance(node, yaml.MappingNode) else []
    if [(key.value, value.id) for key, value in sections] != [("explicit", "mapping"), ("derived", "mapping")]:
        raise UserError(f"{location}: {PROVENANCE} is corrupt. Delete it, from that line to the end of the file.")
    return _parse_mapping(sections[0][1], path), _parse_mapping(sections[1][1], path)


def _parse_value(node: yaml.Node, option: Option, depth: int, location: str) -> Any:
    if depth:
        # A flat list is one occurrence of a repeatable flag.
        is_outer_list = isinstance(node, yaml.SequenceNode) and (
            depth == 1 or not node.value or not all(map(_is_scalar, node.value))
        )
        items = node.value if is_outer_list else [node]
        return tuple(_parse_value(item, option, depth - 1, location) for item in items)
    value_type = get_option_shape(option)[0]
    try:
        if not _is_scalar(node):
            raise ValueError
        if value_type is bool:
            return _BOOLEANS[node.value.lower()]
        return node.value.lower() if "choices" in option.metadata else value_type(node.value)
    except (ValueError, KeyError):
        actual = repr(node.value) if _is_scalar(node) else "a list or mapping"
        raise UserError(f"{location}: {option.name} takes {_TYPE_NAMES[value_type]}, not {actual}.") from None


def _is_scalar(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode)
