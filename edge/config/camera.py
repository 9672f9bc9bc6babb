"""The `cameras` section of the rig file."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote, unquote

from pydantic import BeforeValidator, SecretStr, field_validator, model_validator

from edge.config.fields import Credentials, Name
from edge.config.stream_url import parse_stream_url
from edge.geometry.camera_model import Calibration
from edge.utils.validation import ConfigError, ConfigModel

SIMULATOR_SCHEME = "simulator"
SUPPORTED_SCHEMES = ("rtsp", "rtsps", SIMULATOR_SCHEME)
# Text without `scheme://` that resembles a URL and must not be treated, or logged, as a file path.
MALFORMED_URL_PATTERN = re.compile(r":.*@|^rtsp")
FINGERPRINT_PATTERN = re.compile(r"[0-9a-f]{64}")

DecoderName = Literal["auto", "software", "gstreamer"]
Crop = tuple[float, float, float, float]  # (left, top, right, bottom), as fractions of the image size.
FULL_CROP: Crop = (0, 0, 1, 1)
MIN_CROP_FRACTION = 0.01


class CameraTlsConfig(ConfigModel):
    """How an `rtsps://` camera's certificate is verified. By default, the system's authorities must have signed it."""

    fingerprint: str | None = None
    ca: Path | None = None
    verify: bool = True

    @field_validator("fingerprint")
    @classmethod
    def _normalize_fingerprint(cls, text: str | None) -> str | None:
        if text is None:
            return None
        fingerprint = text.replace(":", "").lower()
        if not FINGERPRINT_PATTERN.fullmatch(fingerprint):
            raise ValueError(
                "expected the certificate's SHA-256 digest, 64 hexadecimal digits, as edge.check prints it"
            )
        return fingerprint

    @model_validator(mode="after")
    def _validate_exclusive_keys(self) -> "CameraTlsConfig":
        if sum(map(bool, (self.fingerprint, self.ca, not self.verify))) > 1:
            raise ValueError("specify only one of `fingerprint`, `ca` and `verify: false`")
        return self


class CameraConfig(Credentials):
    """A camera's ID and video source: an RTSP stream, the simulator, a video file or a device."""

    id: Name
    url: SecretStr
    transport: Annotated[Literal["tcp", "udp"], BeforeValidator(lambda text: str(text).lower())] = "tcp"
    sender_reports: bool = True
    synchronized_clock: bool = False
    tls: CameraTlsConfig = CameraTlsConfig()

    @model_validator(mode="after")
    def _validate_tls(self) -> "CameraConfig":
        if (self.tls.fingerprint or self.tls.ca) and self.scheme != "rtsps":
            raise ConfigError(("tls",), "requires an rtsps:// url; change `url`, or remove `tls`")
        return self

    @model_validator(mode="after")
    def _validate_url(self) -> "CameraConfig":
        url = self.url.get_secret_value()
        parsed_url = parse_stream_url(url)
        if parsed_url is None:
            if not url or MALFORMED_URL_PATTERN.search(url):
                raise ConfigError(("url",), "expected rtsp://host:port/path, a video file or a device")
            return self
        if self.scheme not in SUPPORTED_SCHEMES:
            raise ConfigError(("url",), "unsupported scheme; use rtsp://, rtsps://, a video file or a device")
        if parsed_url.userinfo and (self.username or self.password):
            raise ConfigError(("url",), "specify credentials in the URL or under `username` and `password`, not both")
        return self

    @property
    def scheme(self) -> str | None:
        """The URL's scheme in lower case, or None for a file or a device."""
        parsed_url = parse_stream_url(self.url.get_secret_value())
        return parsed_url.scheme.lower() if parsed_url else None

    def build_stream_url(self) -> SecretStr:
        """Return the URL for FFmpeg, including the percent-encoded credentials."""
        parsed_url = parse_stream_url(self.url.get_secret_value())
        if parsed_url is None:
            return self.url
        credentials = []
        if self.username:
            credentials = [self.username, self.password.get_secret_value() if self.password else ""]
        elif parsed_url.userinfo:
            credentials = [unquote(component) for component in parsed_url.userinfo.split(":", 1)]
        userinfo = ":".join(quote(component, safe="") for component in credentials)
        userinfo_prefix = f"{userinfo}@" if userinfo else ""
        return SecretStr(f"{self.scheme}://{userinfo_prefix}{parsed_url.location}")


class DetectionCameraConfig(CameraConfig):
    """A calibrated camera of a detection rig."""

    calibration: Calibration


class DraftCameraConfig(CameraConfig):
    """A camera whose calibration is optional."""

    calibration: Calibration | None = None


class ClassificationCameraConfig(DraftCameraConfig):
    """A camera of a classification rig. Its calibration is used only to render training data."""

    crop: Crop = FULL_CROP

    @field_validator("crop")
    @classmethod
    def _validate_crop(cls, crop: Crop) -> Crop:
        left, top, right, bottom = crop
        if not (0 <= left <= right - MIN_CROP_FRACTION and 0 <= top <= bottom - MIN_CROP_FRACTION and max(crop) <= 1):
            raise ValueError(
                "expected [left, top, right, bottom] as fractions of the image size from 0 to 1, "
                f"such as [0.25, 0, 0.75, 1], with a width and height of at least {MIN_CROP_FRACTION}"
            )
        return crop
