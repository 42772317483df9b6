"""How AWS applies reservations and Savings Plans to an hour of usage."""
