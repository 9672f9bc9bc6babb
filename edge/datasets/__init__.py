"""On-disk datasets: recordings, their labels, and multi-view object datasets."""
