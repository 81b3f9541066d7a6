"""Which parameters a model has, and how users write them."""
