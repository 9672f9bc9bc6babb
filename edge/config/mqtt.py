"""The `mqtt` section of the rig file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from edge.config.fields import Credentials, Host
from edge.utils.validation import ConfigError, ConfigModel, parse_optional_section

EMBEDDED_BROKER = "embedded"  # The value of `host` that starts a broker inside the process.
DEFAULT_PORT = 1883
DEFAULT_TLS_PORT = 8883
MAX_CLIENT_ID_LENGTH = 256


class TlsConfig(ConfigModel):
    """Paths of PEM files. Without `ca`, the system's certificate authorities are trusted."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None

    @model_validator(mode="after")
    def _validate_key(self) -> "TlsConfig":
        if self.key and not self.certificate:
            raise ConfigError(("key",), "requires `certificate`; add it")
        return self


class MqttConfig(Credentials):
    """The address, credentials and TLS settings of the MQTT broker."""

    host: Host = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = DEFAULT_PORT
    tls: Annotated[TlsConfig | None, BeforeValidator(parse_optional_section)] = None
    client_id: Annotated[str, Field(min_length=1, max_length=MAX_CLIENT_ID_LENGTH)] | None = None
    read_back: bool = True  # Whether to confirm events by subscribing to them, if the broker lacks MQTT 5 or QoS 1.

    @model_validator(mode="before")
    @classmethod
    def _apply_default_tls_port(cls, section: Any) -> Any:
        if isinstance(section, dict) and parse_optional_section(section.get("tls", False)) is not None:
            return {"port": DEFAULT_TLS_PORT} | section
        return section

    @model_validator(mode="after")
    def _validate_tls(self) -> "MqttConfig":
        if self.tls and self.host == EMBEDDED_BROKER:
            raise ConfigError(("tls",), "the embedded broker does not support TLS; set another `host`, or remove `tls`")
        return self
