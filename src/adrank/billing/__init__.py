"""The ledger: charges, budgets and balances."""
