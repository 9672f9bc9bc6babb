"""HTML reports that compare view selection policies, for detection and classification."""
