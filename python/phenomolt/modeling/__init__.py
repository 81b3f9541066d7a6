"""What every model is made of: parameters, links, priors, predictors and fixed values."""
