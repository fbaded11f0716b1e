"""Table schemas, readers, checks, and the arrays that everything above works on."""
