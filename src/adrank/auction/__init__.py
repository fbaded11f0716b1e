"""Order and prices."""
