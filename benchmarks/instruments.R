# Times fixest's two-stage least squares with clustered errors.
# Usage: Rscript instruments.R FILE FORMULA CLUSTER
# Prints the seconds, and then the coefficient of d and its error.
args <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(fixest))
table <- as.data.frame(data.table::fread(args[1]))
medians <- c()
for (threads in unique(c(1, parallel::detectCores()))) {
  times <- c()
  while (sum(times) < 4) {
    began <- Sys.time()
    fit <- feols(as.formula(args[2]), table, cluster = args[3], nthreads = threads, notes = FALSE)
    found <- c(coef(fit)["fit_d"], se(fit)["fit_d"])
    times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
  }
  medians <- c(medians, median(if (length(times) > 1) times[-1] else times))
}
cat(sprintf("%.17g", c(min(medians), found)), "\n")
