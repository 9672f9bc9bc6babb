"""The interface that every output implements."""

from collections.abc import Mapping

from edge.outputs.messages import Envelope, Message


class Output:
    """A destination for results and state. Methods do nothing by default; subclasses override those they need."""

    def publish(self, message: Envelope, reliable: bool = False) -> None:
        """Publish the result of one tick.

        Args:
            message: The result.
            reliable: Whether to queue the message until it is delivered. Otherwise an output may drop a message
                that it cannot send immediately.
        """

    def publish_camera_status(self, fault_reasons: Mapping[str, str | None]) -> None:
        """Publish why each camera is masked, by camera id (None if it is available). Called on every change."""

    def publish_state(self, topic: str, message: Message) -> None:
        """Publish `message` as the state of `topic`, valid until the next call with that topic."""

    def flush(self) -> None:
        """Do periodic work. Called on every iteration of the tick loop, several times per second."""
