"""Text and YAML files, in whichever encoding they were saved."""

import gzip
import zlib
from pathlib import Path
from typing import Any

import yaml
from charset_normalizer import from_bytes

from .errors import UserError

# Latin-1 takes any bytes, so a file in another code page is also written back as it was.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
MOST_BYTES = 2_000_000_000


class Unquoted(str):
    """A YAML scalar without quotes, which may yet turn out to be null or a list."""


def decode(content: bytes) -> tuple[str, str]:
    """The text without any byte-order mark, and the encoding that gives the bytes back."""
    matches = from_bytes(content, cp_isolation=ENCODINGS, threshold=10)
    encoding = min((match.encoding for match in matches), key=ENCODINGS.index, default="latin_1")
    text = content.decode(encoding)
    return text.removeprefix("\ufeff"), "utf-8-sig" if text.startswith("\ufeff") else encoding


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> str:
    """With plain line ends. A `.gz` is unpacked, and the limit holds for what comes out."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = b"".join(iter(lambda: file.read(2**20) if file.tell() <= most_bytes else b"", b""))
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if len(content) > most_bytes:
        raise UserError(f"{path} is larger than {most_bytes // 10**6:,} MB. Cut it into parts.")
    return decode(content)[0].replace("\r\n", "\n").replace("\r", "\n")


def read_yaml(path: Path) -> Any:
    """Dicts, lists and text, or None if it is empty. Values stay text: YAML would make `007` a 7 and `no` a False."""
    text = read_text(path)
    try:
        return parse_yaml(text)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def parse_yaml(text: str) -> Any:
    try:
        return _plain(yaml.compose(text, yaml.BaseLoader))
    except yaml.YAMLError as error:
        reason = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise UserError(f"This is not valid YAML: {reason}") from None
    except RecursionError:
        raise UserError("This YAML contains itself, through an alias.") from None


def _plain(node: yaml.Node | None) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        values = {}
        for key, value in node.value:
            if (name := str(key.value)) in values:
                raise UserError(f"Line {key.start_mark.line + 1} gives '{name}' a second time. Join the two.")
            values[name] = _plain(value)
        return values
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else Unquoted(node.value)
    return None
