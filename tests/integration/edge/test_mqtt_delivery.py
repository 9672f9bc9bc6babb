"""`MqttOutput` and the broker probe against ACLs, limited brokers, reconnections and existing retained topics."""

import json
import time
from contextlib import closing

import pytest

from edge.config.mqtt import MqttConfig
from edge.config.rig import DetectionRig
from edge.diagnostics.broker_probe import BrokerProbe
from edge.errors import FewviewError
from edge.outputs.embedded_broker import open_embedded_broker
from edge.outputs.event_store import EventStore
from edge.outputs.factory import open_output
from edge.outputs.messages import ClassesMessage, LineEvent
from edge.outputs.mqtt import MqttOutput
from edge.outputs.mqtt_session import LOGIN_TIMEOUT_S
from testing.mqtt_proxy import MqttProxy
from testing.rigs import create_detection_rig
from testing.servers import Subscriber, create_mosquitto, find_free_port, wait_until, write_mosquitto_acl

EVENT_COUNT = 30  # More than the 20 that may be unacknowledged.
EVENT_IDS = [str(index) for index in range(EVENT_COUNT)]
BOTH_PROTOCOLS = pytest.mark.parametrize("has_mqtt5", [True, False], ids=["mqtt5", "mqtt311"])


class TriggerRecorder:
    """A `TriggerReceiver` that stores each payload with its `is_delayed` flag."""

    topic = "fewview/hall/trigger"

    def __init__(self):
        self.triggers = []

    def receive(self, payload, is_retained, is_delayed):
        if not is_retained:
            self.triggers.append((payload.decode(), is_delayed))


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setattr("edge.outputs.mqtt_connection.MIN_RECONNECT_DELAY_S", 0.02)
    monkeypatch.setattr("edge.outputs.mqtt_connection.MAX_RECONNECT_DELAY_S", 0.1)
    monkeypatch.setattr("edge.outputs.mqtt_session.PROBE_INTERVAL_S", 0.02)
    monkeypatch.setattr("edge.outputs.outbox.MIN_RETRY_DELAY_S", 0.05)
    monkeypatch.setattr("edge.outputs.outbox.MAX_RETRY_DELAY_S", 0.05)
    monkeypatch.setattr("edge.outputs.mqtt.STATE_RETRY_INTERVAL_S", 0.05)


@pytest.fixture
def store():
    """A database with `EVENT_COUNT` queued crossings."""
    with closing(EventStore(None, ["door"], now_s=5, should_queue_events=True)) as store:
        store.record_events(
            [
                LineEvent(id=event_id, rig="hall", time=0, person=1, line="door", direction="in")
                for event_id in EVENT_IDS
            ]
        )
        yield store


def flush_until(output, condition, description):
    wait_until(lambda: output.flush() or condition(), description)


def get_event_ids(subscriber):
    """Return the ids of the received events in order, without duplicates."""
    return list(dict.fromkeys(event["id"] for event in subscriber.get_messages("/events")))


def assert_events_are_delivered(output, store, subscriber):
    flush_until(output, lambda: not store.pending_count, "an empty queue")
    wait_until(lambda: len(get_event_ids(subscriber)) == EVENT_COUNT, "all events")
    assert sorted(get_event_ids(subscriber), key=int) == EVENT_IDS


@BOTH_PROTOCOLS
def test_acl_denial_is_reported_and_events_are_kept_until_it_ends(tmp_path, store, caplog, monkeypatch, has_mqtt5):
    monkeypatch.setattr("edge.outputs.mqtt_delivery.READ_BACK_TIMEOUT_S", 0.1)
    with (
        create_mosquitto(tmp_path, settings=write_mosquitto_acl(tmp_path, "read #")) as broker,
        MqttProxy(broker.port, has_mqtt5) as proxy,
        Subscriber(broker.port) as subscriber,
    ):
        config = MqttConfig(port=proxy.port)
        assert "check that its ACL allows" in BrokerProbe(config, "hall").find_fault()
        with MqttOutput(config, "hall", event_store=store) as output:
            output.publish_camera_status({"C1": None})
            flush_until(output, lambda: "on fewview/hall/status" in caplog.text, "the warning for the status")
            flush_until(output, lambda: "on fewview/hall/lines/door/events" in caplog.text, "the warning for events")
            assert store.pending_count == EVENT_COUNT

            write_mosquitto_acl(tmp_path, "readwrite #")
            broker.reload_config()
            assert_events_are_delivered(output, store, subscriber)
            flush_until(output, lambda: "online" in subscriber.get_payloads("/status"), "the status")


def test_state_is_published_again_after_a_denial_of_events(tmp_path, store, caplog):
    acl_setting = write_mosquitto_acl(tmp_path, "read #", "readwrite fewview/hall/status")
    with (
        create_mosquitto(tmp_path, settings=acl_setting) as broker,
        Subscriber(broker.port) as subscriber,
        MqttOutput(MqttConfig(port=broker.port), "hall", event_store=store) as output,
    ):
        output.publish_state("lines/door", store.get_totals("door"))
        flush_until(output, lambda: "Not authorized" in caplog.text, "the warning")
        write_mosquitto_acl(tmp_path, "readwrite #")
        broker.reload_config()
        flush_until(output, lambda: subscriber.get_messages("/lines/door"), "the totals")
    assert subscriber.get_messages("/lines/door")[0]["in"] == EVENT_COUNT


@pytest.mark.parametrize(("has_mqtt5", "read_back"), [(True, True), (False, False)], ids=["mqtt5", "mqtt311"])
def test_write_only_acl_is_sufficient(tmp_path, store, caplog, has_mqtt5, read_back):
    with (
        create_mosquitto(tmp_path, settings=write_mosquitto_acl(tmp_path, "write #")) as broker,
        MqttProxy(broker.port, has_mqtt5) as proxy,
    ):
        config = MqttConfig(port=proxy.port, read_back=read_back)
        assert BrokerProbe(config, "hall").find_fault() is None
        with MqttOutput(config, "hall", event_store=store) as output:
            flush_until(output, lambda: not store.pending_count, "an empty queue")
    assert not caplog.text


def test_replay_fails_if_the_acl_denies_publishing(tmp_path, store):
    with (
        create_mosquitto(tmp_path, settings=write_mosquitto_acl(tmp_path, "read #")) as broker,
        pytest.raises(FewviewError, match=r"fewview/hall/replay/lines/door/events \(Not authorized\)"),
        MqttOutput(MqttConfig(port=broker.port), "hall", is_replay=True, event_store=store),
    ):
        pass


@BOTH_PROTOCOLS
@pytest.mark.parametrize(
    ("setting", "expected"),
    [("retain_available false", "does not support retained messages"), ("max_qos 0", "does not support QoS 1")],
)
def test_missing_capability_is_named_and_not_required(tmp_path, store, caplog, has_mqtt5, setting, expected):
    with (
        create_mosquitto(tmp_path, settings=setting) as broker,
        MqttProxy(broker.port, has_mqtt5) as proxy,
        Subscriber(broker.port) as subscriber,
    ):
        config = MqttConfig(port=proxy.port)
        assert BrokerProbe(config, "hall").find_fault() is None
        assert expected in caplog.text
        caplog.clear()
        with MqttOutput(config, "hall", event_store=store) as output:
            output.publish_camera_status({"C1": None})
            assert_events_are_delivered(output, store, subscriber)
        subscriber.wait_for_status("offline")
    assert [expected in message for message in caplog.messages] == [True]


def test_amqtt_is_detected_and_receives_every_event(store, caplog):
    with open_embedded_broker(find_free_port()) as embedded, Subscriber(embedded.port) as subscriber:
        config = MqttConfig(port=embedded.port)
        assert BrokerProbe(config, "hall").find_fault() is None
        with MqttOutput(config, "hall", event_store=store) as output:
            assert_events_are_delivered(output, store, subscriber)
    assert "The broker at" not in caplog.text


def test_amqtt_with_a_username_is_detected_and_queues_triggers(monkeypatch):
    monkeypatch.setattr("edge.outputs.mqtt_negotiation.FIRST_LOGIN_TIMEOUT_S", 0.05)
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": False}}
    monkeypatch.setattr("edge.outputs.embedded_broker.PLUGINS", plugins)
    monkeypatch.setattr("edge.outputs.embedded_broker.SUBSCRIBE_TIMEOUT_S", 0)
    recorder = TriggerRecorder()
    with open_embedded_broker(find_free_port()) as embedded, Subscriber(embedded.port, ("plc", "secret")) as subscriber:
        config = MqttConfig(port=embedded.port, username="device", password="secret")
        with MqttOutput(config, "hall", triggers=recorder) as output:
            output.publish_camera_status({"C1": None})
            wait_until(lambda: subscriber.get_payloads("/status"), "the status", LOGIN_TIMEOUT_S - 1)
        subscriber.wait_for_status("offline")
        time.sleep(0.2)  # amqtt processes the DISCONNECT asynchronously.
        subscriber.publish(recorder.topic, "stopped")
        with MqttOutput(config, "hall", triggers=recorder):
            wait_until(lambda: recorder.triggers, "the queued trigger")
    assert recorder.triggers == [("stopped", True)]


def test_broker_that_closes_the_connection_on_a_denied_subscription(tmp_path, store, caplog):
    with (
        create_mosquitto(tmp_path) as broker,
        MqttProxy(broker.port, has_mqtt5=False) as proxy,
        Subscriber(broker.port) as subscriber,
    ):
        proxy.fatal_bytes = b"lines/+"
        with MqttOutput(MqttConfig(port=proxy.port), "hall", event_store=store) as output:
            assert_events_are_delivered(output, store, subscriber)
    assert "rejected a subscription" in caplog.text


def test_events_in_flight_are_published_again_after_a_reconnection(tmp_path, store, caplog):
    with create_mosquitto(tmp_path) as broker, MqttProxy(broker.port) as proxy, Subscriber(broker.port) as subscriber:
        proxy.fatal_bytes = b'"id":"25"'
        with MqttOutput(MqttConfig(port=proxy.port), "hall", event_store=store) as output:
            flush_until(output, lambda: "has disconnected" in caplog.text, "the disconnection")
            proxy.fatal_bytes = None
            assert_events_are_delivered(output, store, subscriber)
    assert get_event_ids(subscriber) == EVENT_IDS


def test_client_id_is_used_and_neither_a_probe_nor_a_replay_affects_the_live_run(tmp_path, store, caplog):
    with create_mosquitto(tmp_path, settings="clientid_prefixes site") as broker:
        assert "mqtt.client_id" in BrokerProbe(MqttConfig(port=broker.port), "hall").find_fault()
        config = MqttConfig(port=broker.port, client_id="site7")
        with MqttOutput(config, "hall", event_store=store) as output:
            flush_until(output, lambda: not store.pending_count, "an empty queue")
            assert BrokerProbe(config, "hall").find_fault() is None
            with MqttOutput(config, "hall", is_replay=True):
                pass
    assert not caplog.text


def test_probe_uses_the_exact_client_id_if_the_acl_depends_on_it(tmp_path):
    acl_path = tmp_path / "acl"
    acl_path.write_text("pattern readwrite fewview/%c/#\n")
    with create_mosquitto(tmp_path, settings=f"acl_file {acl_path}") as broker:
        assert BrokerProbe(MqttConfig(port=broker.port, client_id="hall"), "hall").find_fault() is None


@BOTH_PROTOCOLS
def test_triggers_sent_while_disconnected_or_stopped_are_received_as_delayed(tmp_path, caplog, has_mqtt5):
    recorder = TriggerRecorder()
    trigger_ids = [str(index) for index in range(70)]  # Several of Mosquitto's windows of 20.
    response = ClassesMessage(rig="hall", seq=0, time=0, latency_ms=0, cameras=[], label="a", score=1, top=[])
    with (
        create_mosquitto(tmp_path, settings="set_tcp_nodelay true") as broker,
        MqttProxy(broker.port, has_mqtt5) as proxy,
        Subscriber(broker.port) as subscriber,
    ):
        config = MqttConfig(port=proxy.port)
        with MqttOutput(config, "hall", triggers=recorder) as output:
            output.publish_camera_status({"C1": None})
            subscriber.wait_for_status("online")
            proxy.set_down(True)
            subscriber.wait_for_status("offline")
            output.publish(response, reliable=True)
            for trigger_id in trigger_ids:
                subscriber.publish(recorder.topic, trigger_id)
            proxy.set_down(False)
            subscriber.wait_for_status("online")
            subscriber.publish(recorder.topic, "new")
            flush_until(output, lambda: subscriber.get_payloads("/classes"), "the queued response")
            wait_until(lambda: len(recorder.triggers) > len(trigger_ids), "all triggers")
        subscriber.publish(recorder.topic, "stopped")
        with MqttOutput(config, "hall", triggers=recorder):
            wait_until(lambda: len(recorder.triggers) > len(trigger_ids) + 1, "the trigger sent while stopped")
    expected = [(trigger_id, True) for trigger_id in trigger_ids] + [("new", False), ("stopped", True)]
    assert recorder.triggers == expected


def test_obsolete_retained_topics_are_cleared_and_higher_totals_are_restored(tmp_path, store):
    obsolete_topics = {"fewview/room/cameras/C9", "fewview/room/zones/old", "fewview/room/lines/old"}
    other_topics = {"fewview/room/cameras/C1", "fewview/room/notes", "fewview/yard/zones/old"}
    retained_totals = json.dumps({"schema": 1, "in": 100, "out": 90, "since": 5})
    with create_mosquitto(tmp_path) as broker, Subscriber(broker.port) as subscriber:
        for topic in obsolete_topics | other_topics:
            subscriber.publish(topic, "{}", retain=True)
        subscriber.publish("fewview/room/lines/door", retained_totals, retain=True)
        lines = [{"name": "door", "start": [1, 1], "end": [3, 1]}]
        rig = DetectionRig.model_validate(create_detection_rig() | {"lines": lines, "mqtt": {"port": broker.port}})
        with open_output(rig, None, is_replay=False, dashboard=None, event_store=store) as output:
            output.publish_state("lines/door", store.get_totals("door"))
            flush_until(output, lambda: len(subscriber.get_payloads("/lines/door")) == 2, "the totals")
        subscriber.wait_for_status("offline")
    assert {topic for topic, payload in subscriber.received if not payload} == obsolete_topics
    assert [totals["in"] for totals in subscriber.get_messages("/lines/door")] == [100, 100]


def test_replay_publishes_only_under_its_own_prefix(tmp_path, store):
    with create_mosquitto(tmp_path) as broker, Subscriber(broker.port) as subscriber:
        with MqttOutput(MqttConfig(port=broker.port), "hall", is_replay=True, event_store=store) as output:
            output.publish_camera_status({"C1": None})
            output.publish_state("lines/door", store.get_totals("door"))
        subscriber.wait_for_status("offline")
    expected_topics = {"status", "cameras/C1", "lines/door", "lines/door/events"}
    assert {topic for topic, _ in subscriber.received} == {f"fewview/hall/replay/{topic}" for topic in expected_topics}
