"""The distributions of channels and of stays. Each family is one record."""
