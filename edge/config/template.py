"""The commented rig file template that `edge.init` writes."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from pydantic import ValidationError

from edge.config.camera import CameraConfig
from edge.config.stream_url import parse_stream_url, replace_secret_parameters
from edge.errors import FewviewError
from edge.utils.files import write_atomic
from edge.utils.validation import get_first_error_message

DEFAULT_MAX_VIEWS = 2

HEADER_TEMPLATE = """\
# Any value can contain ${{NAME}} or ${{NAME:-default}}, which is read from the environment.
version: 1
name: {name}  # used in the MQTT topics and as the model directory's name
task: {task}
views: {max_views}  # maximum number of cameras per tick
rate_hz: 10  # maximum number of ticks per second
"""
DETECTION_SETTINGS = "# `python -m edge.calibrate` adds the floor, and each camera's calibration.\n"
CLASSIFICATION_SETTINGS = """\
threshold: 0.6  # a lower score is reported as `unknown`
# trigger: {delay_s: 0, deadline_s: 1}  # classify once per message on fewview/<name>/trigger
"""
CREDENTIALS_EXAMPLE = "    # username: viewer\n    # password: ${C1_PASSWORD}\n"
CROP_EXAMPLE = (
    "    # crop: [0.25, 0, 0.75, 1]  # left, top, right and bottom of the inspection area, as fractions of the image\n"
)
MQTT_SETTINGS = """\
mqtt:
  host: ${MQTT_HOST:-127.0.0.1}
  port: ${MQTT_PORT:-1883}
  # username: fewview
  # password: ${MQTT_PASSWORD}
  # tls: true  # usually on port 8883
"""


def write_rig_template(path: Path, urls: Sequence[str], is_classification: bool) -> list[str]:
    """Create a rig file at `path`, and return the names of the password variables that it references."""
    if path.exists():
        raise FewviewError(f"{path} already exists. Choose another name for --rig.")
    text, variable_names = render_rig_template(path.stem, urls, is_classification)
    write_atomic(path, text.encode(), is_private=True)
    return variable_names


def render_rig_template(name: str, urls: Sequence[str], is_classification: bool) -> tuple[str, list[str]]:
    """Return the text of a rig file, and the names of the environment variables that replace passwords in `urls`."""
    task = "classification" if is_classification else "detection"
    text = HEADER_TEMPLATE.format(name=_format_string(name), task=task, max_views=min(DEFAULT_MAX_VIEWS, len(urls)))
    text += CLASSIFICATION_SETTINGS if is_classification else DETECTION_SETTINGS
    text += "cameras:\n"
    variable_names = []
    for camera_number, url in enumerate(urls, start=1):
        camera_text, camera_variable_names = _render_camera(camera_number, url)
        text += camera_text
        variable_names += camera_variable_names
        if is_classification and camera_number == 1:
            text += CROP_EXAMPLE
    return text + MQTT_SETTINGS, variable_names


def _render_camera(camera_number: int, url: str) -> tuple[str, list[str]]:
    """Return one item of `cameras`, and the names of the variables that replace its secrets, in the URL's order."""
    try:
        CameraConfig.model_validate({"id": "new", "url": url})
    except ValidationError as validation_error:
        raise FewviewError(f"URL {camera_number}: {get_first_error_message(validation_error)}.") from None

    variable_names: dict[str, str] = {}  # by secret

    def assign_variable(secret: str) -> str:
        suffix = f"_{len(variable_names) + 1}" if variable_names else ""
        variable_name = variable_names.setdefault(secret, f"C{camera_number}_PASSWORD{suffix}")
        return f"${{{variable_name}}}"

    credentials_text = CREDENTIALS_EXAMPLE if camera_number == 1 else ""
    if parsed_url := parse_stream_url(url):
        if parsed_url.userinfo:
            username, _, password = map(unquote, parsed_url.userinfo.partition(":"))
            credentials_text = f"    username: {_format_string(username)}\n    password: {assign_variable(password)}\n"
        url = f"{parsed_url.scheme}://{replace_secret_parameters(parsed_url.location, assign_variable)}"
    text = f"  - id: C{camera_number}\n    url: {_format_string(url)}\n{credentials_text}"
    return text, list(variable_names.values())


def _format_string(text: str) -> str:
    """Return `text` as a double-quoted YAML scalar."""
    return json.dumps(text, ensure_ascii=False)
