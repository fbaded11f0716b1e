"""The Python interface. It turns the documented keywords into typed settings."""
