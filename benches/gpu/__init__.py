"""The checks and timings that scripts/gpu-bundle packs for a machine with a GPU."""
