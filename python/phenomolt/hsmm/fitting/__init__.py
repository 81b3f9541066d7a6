"""From sequences and options to estimates, and what a user should know about them."""
