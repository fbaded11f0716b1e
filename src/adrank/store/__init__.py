"""A server's state: the ledger, the ads and the event log."""
