"""From given parameters to states, seasons and simulated records."""
