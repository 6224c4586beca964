"""Reads presets, files and `key=value` into a checked config.

Values stay text until the key's type is known, because YAML alone makes `007` a 7 and `no` a False.
"""

import json
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from decimal import Decimal
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .config import WANDB_PREFIX, Config, as_json, flatten
from .errors import UserError, nearest
from .schema import check_schema, options_of
from .text import Unquoted, parse_yaml, read_yaml

C = TypeVar("C", bound=Config)
Layer = tuple[str, dict[str, Any]]  # where some values come from, and those values

_BOUNDS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le, "below": operator.lt}
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def read_layer(path: Path) -> Layer:
    values = read_yaml(path)
    if not isinstance(values, dict | None):
        raise UserError(f"{path}: A config file holds lines of `key: value`.")
    return str(path), values or {}


def presets_in(folder: Path | None) -> dict[str, Path]:
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))} if folder else {}


def choose_layers(choices: Sequence[str], presets: Path | None, fallback: str) -> list[Layer]:
    """The preset that `--config` names, or else one of the files does, or else the `fallback`; and then the files."""
    known, files = presets_in(presets), []
    named = list(dict.fromkeys(choice for choice in choices if choice in known or choice == "default"))
    if len(named) > 1:
        raise UserError(f"--config names the presets {' and '.join(named)}. Choose one.")
    for choice in choices:
        path = Path(choice).expanduser()
        if choice in named:
            continue
        if not path.exists() and (path.suffix or "/" in choice):
            raise UserError(f"The config file {choice} does not exist.")
        if not path.exists() or path.is_dir():
            raise UserError(f"'{choice}' is neither a preset nor a file. {nearest(choice, known or ['default'])}")
        files.append(read_layer(path))
    for origin, values in reversed(files):
        with _blaming(origin):
            name = _typed(values.pop("preset", Unquoted()), str | None, "preset", Config)
            if name is not None and name not in known:
                raise UserError(f"There is no preset '{name}'. {nearest(name, known)}")
        named += [name] if name else []
    chosen = [name for name in named[:1] or [fallback, "default"] if name in known][:1]
    return [*(layer for name in chosen for layer in (read_layer(known[name]), ("", {"preset": name}))), *files]


def as_overrides(values: Mapping[str, Any] | Sequence[str]) -> list[str]:
    """Python's values as they would be typed."""
    if not isinstance(values, Mapping):
        return [values] if isinstance(values, str) else list(values)
    return [
        f"{key}={json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, list | tuple) else value}"
        for key, value in flatten(dict(values)).items()
    ]


def override_layers(overrides: Iterable[str]) -> list[Layer]:
    layers = []
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals or not key.strip():
            raise UserError(f"'{override}' is not of the form key=value, such as train.steps=100.")
        if key.strip() == "preset":
            raise UserError(f"A preset is chosen with --config {value}, when a run starts.")
        layers.append(("", {key.strip(): Unquoted(value)}))
    return layers


def merge(schema: type[C], layers: Iterable[Layer]) -> C:
    check_schema(schema)
    merged = OmegaConf.structured(schema)
    for origin, values in layers:
        with _blaming(origin):
            merged.merge_with(_typed(values, schema, "", schema))
    with _blaming(""):
        config = cast(C, OmegaConf.to_object(merged))
    _check_bounds(config, "")
    _anchor_paths(config)
    config.data.path = config.data.path and _anchored(config.data.path)
    config.init.source = config.init.source and _anchored(config.init.source)
    config.init.parts = {part: _anchored(source) for part, source in config.init.parts.items()}
    return config


def _anchored(path: str) -> str:
    """So that the run goes on from any working directory."""
    return path if path.startswith(WANDB_PREFIX) else str(Path(path).expanduser().absolute())


def _anchor_paths(value: Any) -> Any:
    if is_dataclass(value):
        vars(value).update(_anchor_paths(vars(value)))
    elif isinstance(value, dict):
        return {name: _anchor_paths(item) for name, item in value.items()}
    elif isinstance(value, list | tuple):
        return type(value)(map(_anchor_paths, value))
    return value.expanduser().absolute() if isinstance(value, Path) else value


def to_yaml(config: Config) -> str:
    return OmegaConf.to_yaml(as_json(config))


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    before, after = flatten(as_json(old)), flatten(as_json(new))
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    prefix = f"{origin}: " if origin else ""
    try:
        yield
    except UserError as error:
        raise UserError(f"{prefix}{error}") from None
    except OmegaConfBaseException as error:
        raise UserError(f"{prefix}{error.full_key}: {str(error).splitlines()[0]}") from None


def _typed(value: Any, kind: Any, key: str, schema: type) -> Any:
    """The value of `key` as its annotation `kind` asks."""
    options = options_of(kind)
    kind = next(option for option in options if option is not NoneType)
    is_section = is_dataclass(kind) or get_origin(kind) is dict
    if isinstance(value, Unquoted):
        if NoneType in options and value.strip().lower() in ("", "~", "null", "none"):
            return None
        if is_section or get_origin(kind) in (list, tuple):
            value = parse_yaml(value)
    if is_section:
        return _typed_section({} if value is None else value, kind, key, schema)
    if get_origin(kind) in (list, tuple):
        items, kinds = value if isinstance(value, list) else [] if value is None else [value], get_args(kind)
        if get_origin(kind) is list or ... in kinds:
            kinds = kinds[:1] * len(items)
        if len(items) != len(kinds):
            raise UserError(f"{key} takes {len(kinds)} values in brackets, and has {len(items)}.")
        return [_typed(item, inner, key, schema) for item, inner in zip(items, kinds, strict=True)]
    if not isinstance(value, str):
        raise UserError(f"{key} takes a single value, not {value}.")
    return str(value) if "${" in value else _typed_scalar(str(value), kind, key)


def _typed_section(values: Any, kind: Any, key: str, schema: type) -> Any:
    hints = get_type_hints(kind) if is_dataclass(kind) else None
    if not isinstance(values, dict):
        raise UserError(f"{key} is a section. Set a key in it, such as {key}.{next(iter(hints or ['NAME']))}.")
    typed: dict[str, Any] = {}
    for dotted, value in values.items():
        # A name that the user chooses may have dots of its own, if no key can follow it.
        is_leaf = hints is None and not is_dataclass(get_args(kind)[1])
        name, _, rest = (dotted, "", "") if is_leaf else dotted.partition(".")
        path = f"{key}.{name}" if key else name
        if hints is not None and name not in hints:
            raise _unknown_key(f"{path}.{rest}" if rest else path, schema)
        inner = get_args(kind)[1] if hints is None else hints[name]
        if rest and not is_dataclass(inner) and get_origin(inner) is not dict:
            raise _unknown_key(f"{path}.{rest}", schema)
        typed[name] = _joined(typed.get(name), _typed({rest: value} if rest else value, inner, path, schema))
    return typed


def _joined(old: Any, new: Any) -> Any:
    """As OmegaConf merges, which would take a second for a whole config, key by key."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _joined(old.get(name), value) for name, value in new.items()}
    return new


def _typed_scalar(text: str, kind: Any, key: str) -> Any:
    word = text.strip().lower()
    if get_origin(kind) is Literal:
        choices = {str(choice).lower(): choice for choice in get_args(kind)}
        if word not in choices:
            raise UserError(f"{key} cannot be '{text}'. Choose from: {', '.join(choices)}.")
        return choices[word]
    if kind is bool:
        if word not in _TRUTH:
            raise UserError(f"{key} is '{text}', and must be true or false.")
        return _TRUTH[word]
    if kind not in (int, float):
        return text
    try:
        is_valid = math.isfinite(number := float(word)) and (kind is float or number.is_integer())
    except ValueError:
        is_valid = False
    if not is_valid:
        example = "a whole number, such as 1000" if kind is int else "a finite number, such as 0.001 or 1e-3"
        raise UserError(f"{key} is '{text}', and must be {example}.")
    return int(Decimal(word)) if kind is int else number


def _unknown_key(key: str, schema: type) -> UserError:
    keys = list(_keys(schema, ""))
    misplaced = [known for known in keys if known.endswith(f".{key}") and "NAME" not in known]
    hint = f"Did you mean {' or '.join(map(repr, misplaced))}?" if misplaced else nearest(key, keys, likeness=0)
    return UserError(f"Unknown key '{key}'. {hint}")


def _keys(section: Any, prefix: str) -> Iterator[str]:
    for name, kind in get_type_hints(section).items():
        yield prefix + name
        if is_dataclass(kind):
            yield from _keys(kind, f"{prefix}{name}.")
        elif get_origin(kind) is dict and is_dataclass(get_args(kind)[1]):
            yield from _keys(get_args(kind)[1], f"{prefix}{name}.NAME.")


def _check_bounds(section: Any, prefix: str) -> None:
    for field in fields(section):
        key, value = prefix + field.name, getattr(section, field.name)
        is_sequence = isinstance(value, list | tuple)
        items = value if isinstance(value, dict) else dict(enumerate(value)) if is_sequence else {"": value}
        for name, item in items.items():
            if is_dataclass(item):
                _check_bounds(item, f"{key}.{name}." if name != "" else f"{key}.")
            for word, limit in field.metadata.get("bounds", {}).items():
                if item is not None and not _BOUNDS[word](item, limit):
                    raise UserError(f"{key} is {value}, and must be {word} {limit}.")
