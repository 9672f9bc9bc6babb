"""An in-process MQTT broker on loopback, with a subscriber that prints every message. The demo uses it."""

import _thread
import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import amqtt.broker
import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from edge.config.mqtt import MqttConfig

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
PLUGINS = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
SUBSCRIBE_TIMEOUT_S = 2


class _PatchedBroker(amqtt.broker.Broker):
    async def _publish_retained_messages_for_subscription(self, subscription: tuple[str, int], session: Any) -> None:
        """Work around amqtt 0.12 sending a new client the retained messages of other clients' subscriptions."""
        topic_filter = subscription[0]
        if any(subscriber is session for subscriber, _ in self.subscriptions.get(topic_filter, [])):
            await super()._publish_retained_messages_for_subscription(subscription, session)


@contextmanager
def open_embedded_broker(preferred_port: int) -> Iterator[MqttConfig]:
    """Start a broker and its printing subscriber, and yield the settings for connecting to it.

    The broker listens on `preferred_port`, or on a free port if that is in use, until the process exits.
    """
    port = _choose_port(preferred_port)
    _start_broker(port)
    logger.info("An embedded broker listens on %s:%d. Messages on fewview/# are printed below.", HOST, port)
    subscriber = _start_subscriber(port)
    try:
        yield MqttConfig(host=HOST, port=port, read_back=False)  # It has no ACL.
    finally:
        subscriber.disconnect()
        subscriber.loop_stop()


def _choose_port(preferred_port: int) -> int:
    try:
        listener = socket.create_server((HOST, preferred_port))
    except OSError:
        logger.info("Port %d is in use, so the embedded broker uses another.", preferred_port)
        listener = socket.create_server((HOST, 0))
    with listener:
        return listener.getsockname()[1]


def _start_broker(port: int) -> None:
    async def start_listening() -> None:
        await _PatchedBroker({"listeners": {"default": {"bind": f"{HOST}:{port}"}}, "plugins": PLUGINS}).start()

    logging.getLogger("amqtt").setLevel(logging.ERROR)  # It logs a warning for every client that disconnects.
    event_loop = asyncio.new_event_loop()
    threading.Thread(target=event_loop.run_forever, name="embedded broker", daemon=True).start()
    asyncio.run_coroutine_threadsafe(start_listening(), event_loop).result()


def _start_subscriber(port: int) -> paho.Client:
    subscribed = threading.Event()
    subscriber = paho.Client(CallbackAPIVersion.VERSION2)
    subscriber.on_connect = lambda client, *_: client.subscribe("fewview/#")
    subscriber.on_subscribe = lambda *_: subscribed.set()
    subscriber.on_message = _print_message
    subscriber.connect(HOST, port)
    subscriber.loop_start()
    subscribed.wait(SUBSCRIBE_TIMEOUT_S)
    return subscriber


def _print_message(client: paho.Client, userdata: Any, message: paho.MQTTMessage) -> None:
    try:
        print(message.topic, message.payload.decode(errors="replace"), flush=True)
    except BrokenPipeError:  # The reader has exited, as `| head` does: stop the command.
        _thread.interrupt_main()
        client.disconnect()
