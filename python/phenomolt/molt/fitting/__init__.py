"""Finds the mode of a built model, and runs the optimiser or the sampler from there."""
