"""What the server does for a collector that runs inside a cluster."""
