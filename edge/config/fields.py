"""Field types that several sections of the rig file use."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator, SecretStr, model_validator

from edge.utils.validation import EMPTY_VALUE_MESSAGE, ConfigError, ConfigModel

# Names are used as directory names and as MQTT topic levels.
NAME_PATTERN = re.compile(r"(?!\.)[^/\\+#\x00-\x1f\x7f-\x9f]{1,64}")
HOST_PATTERN = re.compile(r"[\w-]+(\.[\w-]+)*\.?|[0-9a-fA-F:]*::?[0-9a-fA-F]*:[0-9a-fA-F.]+")


def _validate_name(text: str) -> str:
    name = unicodedata.normalize("NFC", text).strip()
    if not NAME_PATTERN.fullmatch(name):
        raise ValueError(r"use 1 to 64 characters, without / \ + # or a leading dot")
    return name


def _validate_host(host: str) -> str:
    if not HOST_PATTERN.fullmatch(host):
        raise ValueError("expected only a host name or an IP address; specify the port under `port`")
    return host


Name = Annotated[str, AfterValidator(_validate_name)]
Host = Annotated[str, AfterValidator(_validate_host)]


class Credentials(ConfigModel):
    """An optional username and password."""

    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _validate_credentials(self) -> "Credentials":
        if self.password is None and "password" in self.model_fields_set:
            raise ConfigError(("password",), EMPTY_VALUE_MESSAGE)
        if self.password and not self.username:
            raise ConfigError(("password",), "requires `username`; add it")
        return self
