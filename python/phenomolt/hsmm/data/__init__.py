"""Users' tables as regular sequences."""
