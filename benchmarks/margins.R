# Prints the seconds that marginaleffects takes, and then its estimates and their errors.
suppressMessages({library(marginaleffects); library(splines)})
given <- commandArgs(TRUE)
d <- read.csv(given[1], stringsAsFactors = TRUE)
m <- lm(as.formula(given[2]), d)
V <- sandwich::vcovHC(m, "HC1")
run <- function(rows) {
  if (given[3] == "effects") return(avg_slopes(m, newdata = rows, vcov = V))
  avg_predictions(m, variables = list(exper = seq(5, 25, 5)), newdata = rows, vcov = V)
}
invisible(run(head(d, 500)))
took <- system.time(found <- run(d))[["elapsed"]]
cat(sprintf("%.15g", c(took, found$estimate, found$std.error)))
