"""The click model, the inventory that it serves, and the file that holds both."""
