"""Read a YAML file, and check it against its model."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from treering.config.errors import ConfigError, Key, key_lines
from treering.core.errors import InputError, StrPath
from treering.core.streams import read_text

Model = TypeVar("Model", bound=BaseModel)


def read_yaml(path: StrPath) -> dict[str, Any]:
    try:
        document = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"is not valid YAML: {getattr(error, 'problem', error)}"
        raise InputError(path, cause, mark.line + 1 if mark else None) from None
    if not isinstance(document, dict | None):
        raise InputError(path, "must hold keys and values, as in `name: value`", 1)
    return document or {}


def validate(model: type[Model], data: Mapping[str, Any], files: Sequence[StrPath] = ()) -> Model:
    """Check `data`, which was read from `files`. An error names the file, the line and the key."""
    for file in files:
        key_lines(file)  # Refuses repeated keys.
    try:
        return model.model_validate(_with_text_keys(data))
    except ValidationError as error:
        raise ConfigError(*map(_explain, error.errors())).locate(files) from None


def _with_text_keys(value: Any) -> Any:
    """YAML reads a name such as `2024` as a number."""
    if isinstance(value, Mapping):
        return {str(key): _with_text_keys(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_text_keys(item) for item in value]
    return value


def _explain(error: ErrorDetails) -> tuple[Key, str]:
    """One of pydantic's errors, as a key and words for the config's author."""
    # The path also holds the tags of unions, such as <measured>, and the marker [key].
    key = tuple(part for part in error["loc"] if not str(part).startswith(("<", "[")))
    found = "empty" if error["input"] is None else repr(error["input"])
    match error["type"]:
        case "key":  # From `key_error`.
            return (*key, error["ctx"]["key"]), error["msg"]
        case "missing":
            return key, "this key is required"
        case "value_error":
            return key, str(error["ctx"]["error"])
        case "model_type" | "dict_type":
            return key, f"should hold keys and values, but is {found}"
    return key, f"{error['msg'].removeprefix('Input ')}, but is {found}"
