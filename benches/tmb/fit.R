# Fits type2.cpp to the files in the working folder. Prints CPU seconds, the log-likelihood, the
# estimates and then their standard errors. Compiling and reading are not timed.
library(TMB)
invisible(capture.output(compile("type2.cpp", flags = "-O2")))
dyn.load(dynlib("type2"))
ends <- read.csv("ends.csv")
scores <- read.csv("scores.csv")
data <- c(as.list(ends), list(
  scored_season = scores$season, scored_site = scores$site, sums = as.matrix(scores[, -(1:2)])
))
parameters <- list(
  start = 150, duration = 65, log_sd = log(10), log_group_sd = log(c(4, 3)),
  by_season = numeric(max(ends$season) + 1), by_site = numeric(max(ends$site) + 1)
)
time <- system.time({
  model <- MakeADFun(data, parameters, random = c("by_season", "by_site"), silent = TRUE)
  best <- nlminb(model$par, model$fn, model$gr)
  errors <- sqrt(diag(sdreport(model)$cov.fixed))
})
values <- c(best$par[1:2], exp(best$par[3:5]))
errors <- errors * c(1, 1, values[3:5])
cat("\n", sprintf("%.6f", c(time[[1]] + time[[2]], -best$objective, values, errors)))
