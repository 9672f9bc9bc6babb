"""Opens the outputs of a run, and combines them into one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from edge.config.mqtt import EMBEDDED_BROKER
from edge.config.rig import DetectionRig, Rig
from edge.outputs.base import Output
from edge.outputs.event_store import EventStore
from edge.outputs.home_assistant import build_discovery
from edge.outputs.json_lines import open_json_lines
from edge.outputs.messages import Envelope, Message
from edge.outputs.mqtt import MqttOutput, TriggerReceiver
from edge.outputs.mqtt_negotiation import MQTT311_CAPABILITIES
from edge.outputs.systemd import SystemdNotifier


class CompositeOutput(Output):
    """Forwards results to `result_outputs`, and every other call to `all_outputs`."""

    def __init__(self, result_outputs: Sequence[Output], all_outputs: Sequence[Output]) -> None:
        self._result_outputs = result_outputs
        self._all_outputs = all_outputs

    def publish(self, message: Envelope, reliable: bool = False) -> None:
        for output in self._result_outputs:
            output.publish(message, reliable)

    def publish_camera_status(self, fault_reasons: Mapping[str, str | None]) -> None:
        for output in self._all_outputs:
            output.publish_camera_status(fault_reasons)

    def publish_state(self, topic: str, message: Message) -> None:
        for output in self._all_outputs:
            output.publish_state(topic, message)

    def flush(self) -> None:
        for output in self._all_outputs:
            output.flush()


@contextmanager
def open_output(
    rig: Rig,
    output_file: str | None,
    is_replay: bool,
    dashboard: Output | None,
    triggers: TriggerReceiver | None = None,
    event_store: EventStore | None = None,
) -> Iterator[Output]:
    """Open the outputs of a run, including systemd notifications if NOTIFY_SOCKET is set.

    Args:
        rig: The rig, for its name and its MQTT and Home Assistant settings.
        output_file: A JSON Lines file ("-" for standard output) that receives results instead of the broker.
        is_replay: A replay is repeatable, so it truncates `output_file` and loses no message; its topics are under
            fewview/<rig>/replay/. A live run appends, and never blocks.
        dashboard: The state of the live page, if it is enabled.
        triggers: The consumer of triggers. They come from the broker, even with `output_file`.
        event_store: The queue of events to publish to the broker.
    """
    with ExitStack() as stack:
        destinations: list[Output] = []
        if output_file is not None:
            destinations.append(stack.enter_context(open_json_lines(output_file, append=not is_replay)))
        if output_file is None or triggers is not None:
            destinations.append(stack.enter_context(_open_mqtt_output(rig, is_replay, triggers, event_store)))

        monitors: list[Output] = [dashboard] if dashboard else []
        if notify_address := os.environ.get("NOTIFY_SOCKET"):
            monitors.append(SystemdNotifier(notify_address))

        yield CompositeOutput(result_outputs=[destinations[0], *monitors], all_outputs=destinations + monitors)


@contextmanager
def _open_mqtt_output(
    rig: Rig, is_replay: bool, triggers: TriggerReceiver | None, event_store: EventStore | None
) -> Iterator[MqttOutput]:
    with ExitStack() as stack:
        broker = rig.mqtt
        capabilities = None
        if broker.host == EMBEDDED_BROKER:
            from edge.outputs.embedded_broker import open_embedded_broker  # Avoids importing amqtt in other runs.

            broker = stack.enter_context(open_embedded_broker(broker.port))
            capabilities = MQTT311_CAPABILITIES
        discovery = None
        if rig.home_assistant and not is_replay:
            discovery = build_discovery(rig, rig.home_assistant.prefix)
        state_topics = _list_state_topics(rig)
        output = MqttOutput(broker, rig.name, is_replay, triggers, event_store, discovery, state_topics, capabilities)
        yield stack.enter_context(output)


def _list_state_topics(rig: Rig) -> list[str]:
    """Return the retained topics of the cameras, the floor, the zones and the lines of `rig`."""
    topics = [f"cameras/{camera_id}" for camera_id in rig.camera_ids]
    if isinstance(rig, DetectionRig):
        topics.append("occupancy")
        topics += [f"zones/{zone.name}" for zone in rig.zones]
        topics += [f"lines/{line.name}" for line in rig.lines]
    return topics
