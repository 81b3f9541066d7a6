"""A molt fit as plain data, and back."""
