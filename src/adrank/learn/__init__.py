"""The solver, its losses, and trees."""
