"""The learning algorithms: a Newton solver for linear models, its losses, and boosted trees."""
