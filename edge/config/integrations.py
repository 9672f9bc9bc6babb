"""The `web` and `home_assistant` sections of the rig file."""

import ipaddress
from typing import Annotated

from pydantic import Field, SecretStr, model_validator

from edge.config.fields import Host, Name
from edge.utils.validation import ConfigError, ConfigModel

MIN_TOKEN_LENGTH = 16


def is_loopback(host: str) -> bool:
    """Return True if `host` is `localhost` or a loopback IP address. Host names are not resolved."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class WebConfig(ConfigModel):
    """The listening address and access token of the dashboard's HTTP server."""

    host: Host = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    token: SecretStr | None = None

    @model_validator(mode="after")
    def _validate_token(self) -> "WebConfig":
        if self.token is None:
            if not is_loopback(self.host):
                raise ConfigError(("host",), "other machines can reach this address, so add a `token`")
            return self
        token = self.token.get_secret_value()
        if len(token) < MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()) or " " in token:
            raise ConfigError(("token",), f"use at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces")
        return self


class HomeAssistantConfig(ConfigModel):
    """The topic prefix for Home Assistant's MQTT discovery."""

    prefix: Name = "homeassistant"
