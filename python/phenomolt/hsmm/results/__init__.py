"""What `fit` and `fit_each` return, and how it is saved."""
