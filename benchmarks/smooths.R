# Times mgcv's bam, or qgam if a quantile is given, with a cubic regression spline of every column.
# Usage: Rscript smooths.R TRAINING_FILE TEST_FILE TARGET KNOTS [QUANTILE]
# Prints the seconds, and then a prediction for each test row.
suppressMessages({library(mgcv); library(qgam)})
args <- commandArgs(trailingOnly = TRUE)
train <- read.csv(args[1]); target <- args[3]
curves <- sprintf("s(%s, bs = 'cr', k = %s)", setdiff(names(train), target), args[4])
model <- reformulate(curves, target)
run <- function() bam(model, data = train, discrete = TRUE)
if (length(args) > 4) run <- function() qgam(model, train, as.numeric(args[5]), discrete = TRUE)
times <- c()
while (sum(times) < 4) {
  times <- c(times, system.time(capture.output(fit <- run()), gcFirst = FALSE)[["elapsed"]])
}
cat(median(if (length(times) > 1) times[-1] else times), predict(fit, read.csv(args[2])), "\n")
