"""What every layer needs: errors, progress, compiled kernels and threads."""
