"""Rate limiting and retries of the outbox, with a simulated clock and broker."""

import pytest

from edge.outputs.mqtt_delivery import Delivery, DeliveryState
from edge.outputs.outbox import MAX_RATE_HZ, MemoryQueue, OutboxPublisher

TICK_S = 0.1
MOSQUITTO_QUEUE_LENGTH = 1000


class SimulatedOutbox:
    """An outbox whose deliveries complete immediately, with the state in `states_by_topic` or else as accepted."""

    def __init__(self):
        self.queue = MemoryQueue()
        self.states_by_topic = {}
        self.deliveries = []
        self.now_s = 0.0
        self._publisher = OutboxPublisher(self._publish, self.queue)

    def add_events(self, topic, event_ids):
        for event_id in event_ids:
            self.queue.add_event(topic, str(event_id))

    def run_ticks(self, tick_count, is_connected=True):
        for _ in range(tick_count):
            self.now_s += TICK_S
            self._publisher.flush(is_connected, self.now_s)

    def get_event_ids(self, state=DeliveryState.ACCEPTED):
        return [int(delivery.payload) for delivery in self.deliveries if delivery.state is state]

    def _publish(self, topic, payload):
        self.deliveries.append(Delivery(topic, payload, state=self.states_by_topic.get(topic, DeliveryState.ACCEPTED)))
        return self.deliveries[-1]


@pytest.fixture
def outbox():
    return SimulatedOutbox()


def test_backlog_does_not_overflow_the_queue_of_a_subscriber_that_takes_5_ms(outbox):
    event_count = 20_005
    outbox.add_events("door", range(event_count))
    outbox.run_ticks(600, is_connected=False)
    queue_length = 0
    for _ in range(round(event_count / MAX_RATE_HZ / TICK_S)):
        previous_count = len(outbox.deliveries)
        outbox.run_ticks(1)
        queue_length = max(queue_length - TICK_S / 0.005, 0) + len(outbox.deliveries) - previous_count
        assert queue_length < MOSQUITTO_QUEUE_LENGTH
    assert outbox.get_event_ids() == list(range(event_count))
    assert outbox.queue.pending_count == 0


def test_rejected_topic_is_kept_and_does_not_delay_other_topics(outbox):
    outbox.states_by_topic["till"] = DeliveryState.REJECTED
    outbox.add_events("till", range(1000))
    outbox.add_events("door", [1000])
    outbox.run_ticks(10)
    assert outbox.get_event_ids() == [1000]
    assert outbox.queue.pending_count == 1000

    outbox.deliveries.clear()
    outbox.run_ticks(6000)
    assert set(outbox.get_event_ids(DeliveryState.REJECTED)) == {0}
    assert len(outbox.deliveries) < 20

    outbox.states_by_topic.clear()
    outbox.add_events("till", [1001])
    outbox.run_ticks(700)
    assert outbox.get_event_ids() == [*range(1000), 1001]


def test_unconfirmed_events_are_kept_and_new_ones_are_still_published(outbox):
    outbox.states_by_topic["door"] = DeliveryState.UNCONFIRMED
    for event_id in range(3):
        outbox.add_events("door", [event_id])
        outbox.run_ticks(2)
    assert outbox.get_event_ids(DeliveryState.UNCONFIRMED) == [0, 1, 2]
    assert outbox.queue.pending_count == 3


def test_interrupted_events_are_published_again_in_order(outbox):
    outbox.states_by_topic["door"] = DeliveryState.INTERRUPTED
    outbox.add_events("door", range(300))
    outbox.run_ticks(1)
    outbox.states_by_topic.clear()
    outbox.run_ticks(3)
    assert outbox.get_event_ids() == list(range(300))
