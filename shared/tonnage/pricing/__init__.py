"""What a node is and what it costs by the hour."""
