"""The outcome of a delivery, from acknowledgments and read-backs."""

import pytest

from edge.outputs.mqtt_delivery import Delivery, DeliveryState, DeliveryTracker


@pytest.mark.parametrize(
    ("needs_read_back", "failure_code", "received_payload", "responsive_at_s", "expected"),
    [
        pytest.param(False, None, b"", 0, DeliveryState.ACCEPTED, id="acknowledged"),
        pytest.param(False, "Not authorized", b"", 0, DeliveryState.REJECTED, id="denied"),
        pytest.param(True, None, b"event", 100, DeliveryState.ACCEPTED, id="read-back"),
        pytest.param(True, None, b"other", 100, DeliveryState.UNCONFIRMED, id="no-read-back"),
        pytest.param(True, None, b"", 9, DeliveryState.PENDING, id="broker-stalled"),
    ],
)
def test_delivery_state(needs_read_back, failure_code, received_payload, responsive_at_s, expected):
    tracker = DeliveryTracker()
    delivery = Delivery("door", "event", needs_read_back)
    tracker.add_delivery(7, delivery)
    tracker.record_acknowledgment(7, failure_code, now_s=10)
    tracker.record_message("door", received_payload)
    tracker.expire_deliveries(responsive_at_s)
    assert delivery.state is expected
