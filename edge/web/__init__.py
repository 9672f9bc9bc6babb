"""The HTTP server of a live run: the live page (a dashboard), Prometheus metrics and the health endpoint."""
