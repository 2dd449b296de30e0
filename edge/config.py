"""The station file. docs/station.md describes each key."""

import difflib
import ipaddress
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from edge.backends import BackendName, Precision
from edge.errors import EdgeError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MEGABYTE = 1 << 20
_HOST_AND_PORT = re.compile(r"(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>[\w.*-]+)):(?P<port>\d{1,5}|\*)", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int
    """0 takes any free port."""

    @classmethod
    def parse(cls, text: object, example: str = "127.0.0.1:9108") -> "Address":
        match = _HOST_AND_PORT.fullmatch(str(text))
        if not match or (port := int(match["port"].replace("*", "0"))) > 65535:
            raise ValueError(f"expected a host and a port up to 65535, as in {example}")
        host = match["v6"] or match["host"]
        return cls({"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(host, host), port)

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:  # the name of a network interface
            return False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _beside_the_file(path: object, info: ValidationInfo) -> Path:
    if not isinstance(path, str | Path) or not str(path).isprintable() or not path:
        raise ValueError("expected a path in quotes, with / between folders")
    return Path(info.context or "", Path(path).expanduser()).absolute()


def _endpoint(text: str, info: ValidationInfo) -> str:
    transport, _, place = text.partition("://")
    if transport == "ipc" and place:
        return f"ipc://{_beside_the_file(place, info)}"
    address = Address.parse(place if transport == "tcp" else "", "tcp://127.0.0.1:5555, or ipc://PATH")
    return f"tcp://{address}"


def _state_directory() -> Path | None:
    given_by_systemd = os.environ.get("STATE_DIRECTORY")
    return Path(given_by_systemd) if given_by_systemd else None


FilePath = Annotated[Path, BeforeValidator(_beside_the_file)]
Endpoint = Annotated[str, AfterValidator(_endpoint)]
Count = Annotated[int, Field(strict=True, ge=1, le=1_000_000)]
Duration = Annotated[float, Field(strict=True, gt=0, le=3_600_000)]
Network = Annotated[pydantic.IPvAnyNetwork, BeforeValidator(str)]


class _Section(pydantic.BaseModel, extra="forbid", frozen=True):
    pass


class Limits(_Section, frozen=True):
    max_frame_mb: Count = 256
    queue_frames: Count = 256
    queue_mb: Count = 256
    hang_ms: Duration = 2000
    load_timeout_s: Duration = 1800

    @pydantic.model_validator(mode="after")
    def _largest_frame_fits(self) -> "Limits":
        if self.queue_mb < self.max_frame_mb:
            raise ValueError(
                f"queue_mb is {self.queue_mb}, too small for a frame of max_frame_mb = {self.max_frame_mb}; "
                "raise the first or lower the second"
            )
        return self


class Access(_Section, frozen=True):
    allow: list[Network] = []
    station_key: FilePath | None = None
    client_keys: list[FilePath] = []

    @pydantic.model_validator(mode="after")
    def _keys_come_together(self) -> "Access":
        if bool(self.station_key) != bool(self.client_keys):
            raise ValueError("CURVE needs both station_key and client_keys; add the one that is missing")
        return self


class Station(_Section, frozen=True):
    bundle: FilePath
    backend: Literal["auto", BackendName] = "auto"
    precision: Literal["auto", Precision] = "auto"
    threshold: Annotated[float, Field(strict=True, gt=0, lt=1)] | None = None
    threads: Count | None = None
    recipe: str | None = None
    deadline_ms: Duration = 1000
    access: Access = Access()  # before the endpoints, whose check reads it
    bind: Endpoint = "tcp://127.0.0.1:5555"
    publish: Endpoint | None = None
    metrics: Annotated[Address, BeforeValidator(lambda text: Address.parse(text))] = Address("127.0.0.1", 9108)
    state_dir: FilePath | None = Field(default_factory=_state_directory)
    limits: Limits = Limits()

    @pydantic.field_validator("bind", "publish")
    @classmethod
    def _guarded(cls, endpoint: str, info: ValidationInfo) -> str:
        access = info.data.get("access")
        exposed = endpoint.startswith("tcp://") and not Address.parse(endpoint.removeprefix("tcp://")).is_loopback
        if exposed and access and not (access.allow or access.station_key):
            raise ValueError(
                "other machines can reach that address, so the station file's [access] must list the allowed "
                "peers (allow) or CURVE keys (station_key and client_keys)"
            )
        return endpoint


_SECTIONS: dict[str, type[_Section]] = {"": Station, "limits.": Limits, "access.": Access}


def load_station(path: Path | None, flags: Mapping[str, object]) -> Station:
    """The file's settings under those `flags` that are not None. Raises EdgeError with every fault."""
    given = {key: value for key, value in flags.items() if value is not None}
    # A path on the command line is relative to the working directory, not to the file.
    given |= {key: value.absolute() for key, value in given.items() if isinstance(value, Path)}
    if (bind := str(given.get("bind"))).startswith("ipc://"):
        given["bind"] = f"ipc://{Path(bind.removeprefix('ipc://')).absolute()}"
    try:
        return Station.model_validate((read_toml(path) if path else {}) | given, context=path and path.parent)
    except pydantic.ValidationError as error:
        raise EdgeError("\n".join(_describe(fault, path, given) for fault in error.errors())) from None


def read_toml(path: Path) -> dict[str, Any]:
    if path.is_dir():
        raise EdgeError(f"{path} is a folder; name a station file, or a bundle with --bundle")
    try:
        settings: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise EdgeError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise EdgeError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise EdgeError(f"{path} is not valid TOML: {error}") from error
    return settings


def _describe(fault: Mapping[str, Any], path: Path | None, flags: Mapping[str, object]) -> str:
    key = ".".join(part for part in fault["loc"] if isinstance(part, str))
    place = f"--{key.replace('_', '-')}" if key in flags or not path else f"{path}: {key}"
    if fault["type"] == "missing":
        return f'{place} is missing; give --bundle FOLDER, or a station file with bundle = "FOLDER"'
    if fault["type"] == "extra_forbidden":
        return f"{path}: unknown key {key!r}, set to {fault['input']!r}; {_suggest(key)}"
    remedy = fault["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    if fault["type"] == "model_type":
        remedy = f"expected a section, [{key}]"
    elif f"{key}." in _SECTIONS:
        return f"{place}: {remedy}"
    return f"{place} is {fault['input']!r}; {remedy}"


def _suggest(key: str) -> str:
    homes = {name: prefix for prefix, section in _SECTIONS.items() for name in section.model_fields}
    for name in difflib.get_close_matches(key.rpartition(".")[2].lower(), homes, n=1):
        return f"did you mean {name}, " + (f"under [{homes[name][:-1]}]?" if homes[name] else "above any [section]?")
    section = _SECTIONS.get(key[: key.rfind(".") + 1], Station)
    return f"choose from {', '.join(section.model_fields)}"
