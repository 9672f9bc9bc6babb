"""Message types, and the outputs that publish them: MQTT, JSON lines and systemd notifications."""
