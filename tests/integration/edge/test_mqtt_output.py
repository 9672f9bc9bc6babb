"""`MqttOutput` against Mosquitto: status, outages, the event outbox and Home Assistant discovery."""

import itertools
import time
from contextlib import closing

import pytest

from edge.config.mqtt import MqttConfig
from edge.config.rig import DetectionRig
from edge.errors import FewviewError
from edge.outputs.event_store import EventStore
from edge.outputs.home_assistant import build_discovery
from edge.outputs.messages import ClassesMessage, LineEvent
from edge.outputs.mqtt import MqttOutput
from testing.rigs import create_detection_rig
from testing.servers import Subscriber, create_mosquitto, wait_until

LINE_NAME = "it's; the door"


class ResultSource:
    """Publishes results with consecutive sequence numbers, as a tick loop does."""

    def __init__(self, output):
        self._output = output
        self._sequence_numbers = itertools.count()

    def publish_result(self):
        sequence_number = next(self._sequence_numbers)
        self._output.publish(
            ClassesMessage(
                rig="hall", seq=sequence_number, time=0, latency_ms=0, cameras=[], label="a", score=1, top=[]
            )
        )
        self._output.flush()
        time.sleep(0.02)
        return sequence_number

    def publish_until(self, condition, description):
        def publish_and_check():
            self.publish_result()
            return condition()

        wait_until(publish_and_check, description)


def create_crossings(event_ids):
    return [
        LineEvent(id=str(event_id), rig="hall", time=0, person=1, line=LINE_NAME, direction="in")
        for event_id in event_ids
    ]


def build_zone_discovery(*zone_names):
    zones = [{"name": name, "polygon": [[0, 0], [2, 0], [2, 2], [0, 2]]} for name in zone_names]
    rig = DetectionRig.model_validate(create_detection_rig() | {"zones": zones, "mqtt": {}})
    return build_discovery(rig, "homeassistant")


def get_discovery_configs(subscriber):
    return {topic: payload for topic, payload in list(subscriber.received) if topic.endswith("/config")}


def test_online_status_is_restored_after_another_client_publishes_offline(tmp_path):
    with create_mosquitto(tmp_path) as broker, Subscriber(broker.port) as subscriber:
        config = MqttConfig(port=broker.port)
        with MqttOutput(config, "hall") as output:
            output.publish_camera_status({"C1": None})
            subscriber.wait_for_status("online")
            with MqttOutput(config, "hall"):
                pass
            wait_until(lambda: len(subscriber.get_payloads("/status")) >= 3, "the restored status")
        subscriber.wait_for_status("offline")
        assert subscriber.get_payloads("/status") == ["online", "offline", "online", "offline"]

        with Subscriber(broker.port) as late_subscriber:
            statuses = wait_until(lambda: late_subscriber.get_payloads("/status"), "the retained status")
            camera_states = wait_until(lambda: late_subscriber.get_messages("/cameras/C1"), "the retained camera state")
    assert statuses == ["offline"]
    assert camera_states[0]["state"] == "offline"


def test_rejected_login_is_logged_without_the_password(tmp_path, caplog):
    with create_mosquitto(tmp_path, ("device", "correct")) as broker:
        config = MqttConfig(port=broker.port, username="device", password="hunter2")
        with MqttOutput(config, "hall"):
            wait_until(lambda: "check mqtt.username and mqtt.password" in caplog.text, "the login warning")
    assert "hunter2" not in caplog.text


def test_results_are_dropped_while_the_broker_is_stalled(tmp_path, caplog):
    with create_mosquitto(tmp_path) as broker, Subscriber(broker.port) as subscriber:

        def get_sequence_numbers():
            return {message["seq"] for message in subscriber.get_messages("/classes")}

        with MqttOutput(MqttConfig(port=broker.port), "hall") as output:
            source = ResultSource(output)
            source.publish_until(get_sequence_numbers, "the first result")
            broker.set_stalled(True)
            source.publish_until(lambda: "has stalled" in caplog.text, "the stall warning")
            dropped_numbers = {source.publish_result() for _ in range(20)}
            broker.set_stalled(False)
            source.publish_until(lambda: max(get_sequence_numbers()) > max(dropped_numbers), "a result after the stall")
        assert dropped_numbers.isdisjoint(get_sequence_numbers())


def test_two_outputs_connect_to_a_broker_that_starts_later(tmp_path, caplog):
    broker = create_mosquitto(tmp_path)
    config = MqttConfig(port=broker.port)
    with MqttOutput(config, "hall") as hall_output, MqttOutput(config, "yard") as yard_output:
        hall_output.publish_camera_status({"C1": None})
        yard_output.publish_camera_status({"C1": "dark"})
        ResultSource(hall_output).publish_result()
        with broker, Subscriber(broker.port) as subscriber:
            wait_until(lambda: len(subscriber.get_payloads("/status")) >= 2, "the status of both rigs")
            time.sleep(2.5)  # Two clients with the same id would disconnect each other every second.
            assert sorted(subscriber.get_payloads("/status")) == ["blind", "online"]
            assert "has disconnected" not in caplog.text
            assert not subscriber.get_messages("/classes")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_flush_raises_after_the_network_thread_terminates(tmp_path, monkeypatch):
    monkeypatch.setattr(MqttOutput, "_on_connected", lambda _: 1 / 0)
    with (
        create_mosquitto(tmp_path) as broker,
        MqttOutput(MqttConfig(port=broker.port), "hall") as output,
        pytest.raises(FewviewError, match="network thread has terminated"),
    ):
        wait_until(output.flush, "flush to raise")


def test_events_and_totals_survive_a_broker_outage_and_a_restart(tmp_path):
    broker = create_mosquitto(tmp_path)
    config = MqttConfig(port=broker.port)
    path = tmp_path / "totals.sqlite"
    with (
        closing(EventStore(path, [LINE_NAME], now_s=5, should_queue_events=True)) as store,
        MqttOutput(config, "hall", event_store=store) as output,
    ):
        store.record_events(create_crossings(range(500)))
        output.flush()

    with (
        closing(EventStore(path, [LINE_NAME], now_s=9, should_queue_events=True)) as store,
        MqttOutput(config, "hall", event_store=store) as output,
    ):
        store.record_events(create_crossings([500]))
        with broker, Subscriber(broker.port) as subscriber:
            wait_until(lambda: output.flush() or store.pending_count == 0, "all acknowledgments")
            wait_until(lambda: len(subscriber.get_payloads("/events")) == 501, "all events")
        totals = store.get_totals(LINE_NAME)

    events = subscriber.get_messages(f"/lines/{LINE_NAME}/events")
    assert [int(event["id"]) for event in events] == list(range(501))
    assert totals.in_count == 501
    assert totals.since == 5


def test_discovery_deletes_obsolete_entities_and_is_republished_after_restarts(tmp_path):
    previous = build_zone_discovery("removed")
    current = build_zone_discovery()
    deletions = {(topic, "") for topic in previous.configs.keys() - current.configs.keys()}
    assert deletions
    with create_mosquitto(tmp_path) as broker:
        config = MqttConfig(port=broker.port)
        with MqttOutput(config, "hall", discovery=previous):
            pass
        with Subscriber(broker.port) as subscriber, MqttOutput(config, "hall", discovery=current):
            wait_until(lambda: deletions <= set(subscriber.received), "the deletion of the obsolete entities")

            subscriber.received.clear()
            subscriber.publish("homeassistant/status", "online")
            wait_until(lambda: get_discovery_configs(subscriber) == current.configs, "configs after the birth message")

            broker.stop()
            broker.start()
            with Subscriber(broker.port) as late_subscriber:
                wait_until(lambda: get_discovery_configs(late_subscriber) == current.configs, "configs after a restart")
