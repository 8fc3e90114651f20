# Prints quantreg's estimates and then their errors by the xy bootstrap, for each sample and quantile.
# Usage: Rscript ties.R FILE ROWS COLUMNS SAMPLES DRAWS QUANTILE...
# FILE holds y, the weights and then the columns of X for each sample, as doubles.
suppressMessages(library(quantreg))
args <- commandArgs(trailingOnly = TRUE)
n <- as.integer(args[2]); p <- as.integer(args[3]); samples <- as.integer(args[4])
values <- array(readBin(args[1], "double", n * (p + 2) * samples), c(n, p + 2, samples))
set.seed(0)
for (k in 1:samples) for (tau in as.numeric(args[-(1:5)])) {
  y <- values[, 1, k] * values[, 2, k]
  X <- cbind(1, values[, -(1:2), k]) * values[, 2, k]
  found <- tryCatch(suppressWarnings(c(
    rq.fit(X, y, tau)$coefficients,
    apply(boot.rq(X, y, tau, R = as.integer(args[5]), bsmethod = "xy")$B, 2, sd)
  )), error = function(failure) rep(NaN, 2 * p + 2))
  cat(sprintf("%.17g", found), "\n")
}
