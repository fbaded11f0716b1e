"""The ledger: charges, budgets, balances and sales."""
