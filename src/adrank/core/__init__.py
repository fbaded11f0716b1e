"""What every package needs: arrays, money, time, errors, kernels and threads."""
