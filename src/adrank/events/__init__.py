"""The log of decisions and events, and its readers."""
