"""foresail.yaml: its keys, their defaults, and errors that name the line."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from foresail import addresses, variables
from foresail.core.forecast import Choice
from foresail.core.settings import PolicyName, Settings
from foresail.errors import ForesailError
from foresail.times import parse_duration, parse_zone

MAX_BYTES = 1_000_000


def _name(name: str) -> str:
    # Names become folders, URL paths and registry names.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise ValueError("a name is a letter or digit, then up to 62 of those or '_', '.', '-'")
    return name


def _without_password(url: HttpUrl) -> HttpUrl:
    if url.username or url.password:
        raise ValueError(
            "credentials do not go in this address; use MLFLOW_TRACKING_USERNAME and "
            "MLFLOW_TRACKING_PASSWORD for the registry, and `token` for the scaler"
        )
    return url


Name = Annotated[str, AfterValidator(_name)]
Seconds = Annotated[float, BeforeValidator(parse_duration)]
ServerUrl = Annotated[HttpUrl, AfterValidator(_without_password)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @field_validator("*", mode="before")
    @classmethod
    def _not_a_truth_value(cls, value: object) -> object:
        if isinstance(value, bool):  # pydantic would read `true` as 1
            raise ValueError("cannot be true or false")
        return value


class Haproxy(Section):
    url: list[HttpUrl] = Field(min_length=1)
    frontend: str | None = None
    backend: str | None = None

    @field_validator("url", mode="before")
    @classmethod
    def _one_or_many(cls, url: object) -> object:
        return url if isinstance(url, list) else [url]

    @field_validator("url")
    @classmethod
    def _each_once(cls, urls: list[HttpUrl]) -> list[HttpUrl]:
        if len(set(urls)) < len(urls):
            raise ValueError("a proxy is listed twice, so its requests would count twice")
        if any("@" in str(url).split("/", 3)[3] for url in urls):
            raise ValueError("in a password, write / as %2F, ? as %3F and # as %23")
        return urls

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not self.frontend and not self.backend:
            raise ValueError("name the service's `frontend`, or its `backend` if sites share one")
        return self

    @property
    def counted(self) -> str:
        return f"frontend {self.frontend}" if self.frontend else self.timed

    @property
    def timed(self) -> str:
        return f"backend {self.backend or self.frontend}"


class Demand(Section):
    haproxy: Haproxy


class Swarm(Section):
    service: Name


class Compose(Section):
    project: Name
    service: Name


class Target(Section):
    swarm: Swarm | None = None
    docker: Compose | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if bool(self.swarm) == bool(self.docker):
            raise ValueError("give either `swarm` or `docker`")
        return self


class Replicas(Section):
    min: int = 1
    max: int


class Service(Section):
    replica_rps: float
    startup: Seconds
    replicas: Replicas
    objective: float = 99.9
    tick: Seconds = 2
    step: Seconds = 60
    timezone: Annotated[str, AfterValidator(parse_zone)] | None = None
    model: Choice = "auto"
    policy: PolicyName = "foresail"
    promotion: Literal["auto", "manual"] = "auto"
    demand: Demand
    target: Target

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.step % 1:
            raise ValueError("the step must be whole seconds")
        if not 0.1 <= self.tick <= self.settings.step_s:
            raise ValueError("the tick must be from 100ms to one step")
        return self

    @property
    def settings(self) -> Settings:
        return Settings(
            replica_rps=self.replica_rps,
            startup_s=self.startup,
            min_replicas=self.replicas.min,
            max_replicas=self.replicas.max,
            objective=self.objective,
            step_s=int(self.step),
            timezone=self.timezone or "UTC",
            policy=self.policy,
        )


class Config(Section):
    registry: ServerUrl | None = None
    model_prefix: Name = "foresail"
    data: Path = Field(default=Path("foresail-data"), validate_default=True)
    listen: str = "127.0.0.1:9470"
    scaler: ServerUrl | None = None
    token: SecretStr | None = None
    agents: str | None = None
    history: Path = Field(default=Path("foresail-history"), validate_default=True)
    services: dict[Name, Service] = Field(min_length=1)

    @field_validator("data", "history", mode="before")
    @classmethod
    def _beside_the_file(cls, folder: object, info: ValidationInfo) -> Path:
        if not isinstance(folder, str | Path) or "://" in str(folder):
            raise ValueError("must be a folder")
        # Airflow runs tasks from a folder of its own, and must find the same history.
        return Path(info.context or ".") / os.path.expanduser(folder)  # noqa: PTH111 - cannot raise

    @field_validator("listen", "agents")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        if address is not None:
            addresses.parse(address)
        return address

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[!-~]*", token.get_secret_value()):
            raise ValueError("a token is printable ASCII without spaces or line breaks")
        return token or None

    @field_validator("services")
    @classmethod
    def _one_writer_each(cls, services: dict[str, Service]) -> dict[str, Service]:
        owners: dict[Target, str] = {}
        for name, service in services.items():
            if (owner := owners.setdefault(service.target, name)) != name:
                raise ValueError(
                    f"{owner} and {name} have the same target, and would fight over it"
                )
        return services

    @model_validator(mode="after")
    def _closed_by_default(self) -> Self:
        if not self.token and not addresses.is_loopback(self.address):
            raise ValueError(f"{self.listen} is not loopback, so it needs a `token`")
        return self

    @property
    def address(self) -> addresses.Address:
        return addresses.parse(self.listen)

    @property
    def agents_address(self) -> addresses.Address | None:
        return addresses.parse(self.agents) if self.agents else None

    @property
    def secret(self) -> str | None:
        return self.token.get_secret_value() if self.token else None

    @property
    def scaler_url(self) -> str:
        return str(self.scaler or f"http://{self.listen.replace('0.0.0.0', '127.0.0.1')}")

    def service(self, name: str) -> Service:
        if name not in self.services:
            raise ForesailError(
                f"The config has no service {name!r}. It has: {', '.join(self.services)}."
            )
        return self.services[name]

    def model_name(self, service: str) -> str:
        return f"{self.model_prefix}-{service}"


def load_config(path: Path) -> Config:
    document = _parse(path)
    try:
        return Config.model_validate(
            _expand(document, path, document, ()), context=path.absolute().parent
        )
    except ValidationError as invalid:
        wording = {
            "extra_forbidden": "unknown key",
            "missing": "this key is required",
            "string_type": "must be text; put it in quotes",
            "model_type": "must hold keys and values",
        }
        problems = [
            f"{_where(path, document, error['loc'])}: "
            + wording.get(error["type"], error["msg"].removeprefix("Value error, "))
            for error in invalid.errors()
        ]
        raise ForesailError("\n".join(problems)) from None


def _parse(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ForesailError(f"{path} is over {MAX_BYTES:,} bytes, too large for a config.")
        return YAML().load(path.read_bytes())
    except OSError as error:
        raise ForesailError(f"Cannot read the config {path}: {error.strerror}.") from None
    except MarkedYAMLError as error:
        # The parser's full message quotes the file, which may hold a secret.
        problem = re.split(" with value|(?<=alias) |(?<=the tag) ", str(error.problem))[0]
        raise ForesailError(f"{path}, line {error.problem_mark.line + 1}: {problem}") from None
    except YAMLError:
        raise ForesailError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError:
        raise ForesailError(f"{path} has a value that YAML takes for a date. Quote it.") from None


def _expand(node: Any, path: Path, document: Any, keys: tuple[str | int, ...]) -> Any:
    """Fill in ${NAME} after parsing, so that a variable's value can only ever be text."""
    if isinstance(node, dict):
        return {key: _expand(value, path, document, (*keys, key)) for key, value in node.items()}
    if isinstance(node, list):
        return [_expand(value, path, document, keys) for value in node]
    if not isinstance(node, str):
        return node
    if re.search(r"\$\{(?!\w+\})", node):
        raise ForesailError(f"{_where(path, document, keys)}: a variable is written ${{NAME}}")
    try:
        return re.sub(r"\$\{(\w+)\}", _variable, node)
    except ValueError as error:
        raise ForesailError(f"{_where(path, document, keys)}: {error}") from None


def _variable(match: re.Match[str]) -> str:
    if (value := variables.read(match[1])) is None:
        raise ValueError(f"the environment variable {match[1]} is not set")
    return value


def _where(path: Path, document: Any, keys: Sequence[str | int]) -> str:
    line, node = 0, document
    for key in keys:
        if not isinstance(node, CommentedMap) or key not in node:
            break
        # A key merged in from an anchor has no line in this mapping.
        line, node = (node.lc.data or {}).get(key, [line])[0], node[key]
    dotted = ".".join(key for key in keys if isinstance(key, str) and key != "[key]")
    return f"{path}, line {line + 1}: {dotted or 'the file'}"
