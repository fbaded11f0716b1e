"""The database of a server: connections, tables and migrations."""
