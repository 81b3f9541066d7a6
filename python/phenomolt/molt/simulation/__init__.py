"""Molt records drawn from a known truth."""

from phenomolt.molt.simulation.captures import (
    LARGEST_SIZE,
    SISKIN_CAPTURE,
    SimulationOptions,
    simulate,
)

__all__ = ["LARGEST_SIZE", "SISKIN_CAPTURE", "SimulationOptions", "simulate"]
