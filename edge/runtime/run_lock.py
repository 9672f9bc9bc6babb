"""Rejects a second live run of a rig, which would deliver every event twice."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edge.config.mqtt import EMBEDDED_BROKER
from edge.config.rig import ClassificationRig, Rig
from edge.utils.locks import lock_name
from edge.utils.stdout import STDOUT_TARGETS

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


@contextmanager
def lock_destinations(rig: Rig, output_file: str | None, events_file: str | None) -> Iterator[None]:
    """Reserve the broker and the files of a live run for the name of `rig`, among all users of this device.

    Raises:
        FewviewError: Another run of a rig with that name uses one of them.
    """
    paths = [Path(target) for target in (output_file, events_file) if target and target not in STDOUT_TARGETS]
    destinations = {str(path.resolve()) for path in paths if path.is_file() or not path.exists()}
    has_triggers = isinstance(rig, ClassificationRig) and rig.trigger is not None
    # Each run has its own embedded broker.
    if (output_file is None or has_triggers) and rig.mqtt.host != EMBEDDED_BROKER:
        host = rig.mqtt.host.lower()
        destinations.add(f"the broker at {'localhost' if host in LOOPBACK_HOSTS else host}:{rig.mqtt.port}")
    with ExitStack() as stack:
        for destination in sorted(destinations):
            conflict_message = (
                f"The rig {rig.name} is already running on this device, and publishes to {destination}. "
                "Stop that run first, or give this rig another `name`."
            )
            stack.enter_context(lock_name(f"{rig.name}/{destination}", conflict_message))
        yield
