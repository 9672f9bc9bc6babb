"""Camera tamper detection: covered, overexposed, frozen and displaced cameras."""
