"""Out-of-distribution detection, and predictions that abstain on the detected images."""
