"""What is read from the clouds. Nothing here writes to any."""
