"""Job files: a command and its settings, as YAML."""

import re
from pathlib import Path
from typing import Any, get_origin

import yaml

from fairset.data.files import read_text
from fairset.errors import InputError
from fairset.jobs.settings.common import Settings

MAX_BYTES = 1 << 20
MAPPINGS = ("class_map", "field_map")
UNSET = ("", "null", "~")


def _key(name: str) -> str:
    """`Group by`, `group-by` and `--group-by` are all group_by."""
    return re.sub(r"[\s_-]+", "_", name.strip(" -").lower())


def _entries(file: Path) -> dict[str, Any]:
    """Every value stays text until its setting reads it, because YAML would turn `off` into False."""
    if not file.is_file():
        raise InputError(f"{file} is no file. Give a job file, such as jobs/clean.yaml.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file.name} is larger than the limit of {MAX_BYTES >> 20} MiB for a job file.")
    try:
        root = yaml.compose(read_text(file, "utf-8"), yaml.BaseLoader)
    except InputError:
        raise InputError(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file.name} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{file.name} must hold lines of `setting: value`, such as `command: clean`.")
    entries: dict[str, Any] = {}
    for key, value in root.value:
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        where = f"Line {key.start_mark.line + 1} of {file.name}"
        if isinstance(value, yaml.MappingNode) and isinstance(key.value, str) and _key(key.value) in MAPPINGS:
            value = yaml.ScalarNode(value.tag, yaml.serialize(value, allow_unicode=True))
            items = [value]
        if not all(isinstance(node, yaml.ScalarNode) for node in (key, *items)):
            raise InputError(f"{where} needs a value or a list of values. Put quotes around text with {{ or :.")
        if _key(key.value) in entries:
            raise InputError(f"{where} sets {key.value} a second time.")
        entries[_key(key.value)] = [item.value for item in items] if items is value.value else value.value
    return entries


def _profiles(entries: dict[str, Any]) -> dict[str, Any]:
    names = entries.pop("include", [])
    return {
        key: value
        for name in ([names] if isinstance(names, str) else names)
        for key, value in _entries(Path(name)).items()
    }


def read_job(file: Path, overrides: list[str], commands: dict[str, type[Settings]]) -> tuple[str, Settings]:
    """`overrides` are `setting=value`. The files under `include` give defaults."""
    changed: dict[str, Any] = {}
    for override in overrides:
        name, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"--set {override} needs the form setting=value.")
        earlier = changed.get(name := _key(name))
        changed[name] = value if earlier is None else [*([earlier] if isinstance(earlier, str) else earlier), value]
    entries = _entries(file) | changed
    entries = _profiles(entries) | entries
    if (command := _key(str(entries.pop("command", "")))) not in commands:
        raise InputError(f"{file.name} needs `command:` with one of {', '.join(commands)}.")
    fields, values = commands[command].model_fields, {}
    for name, value in entries.items():
        if name not in fields:
            raise InputError(f"{file.name} sets {name}, which {command} does not have. It has: {', '.join(fields)}.")
        if value not in UNSET:
            values[name] = [value] if get_origin(fields[name].annotation) is list and isinstance(value, str) else value
    return command, commands[command].checked(**values)


def job_text(command: str, settings: Settings) -> str:
    """With absolute paths, so that it means the same in another folder."""
    values = settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return yaml.safe_dump({"command": command} | values, allow_unicode=True, sort_keys=False)
