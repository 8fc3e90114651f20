# Times one R peer on a table with fixed effects.
# Usage: Rscript effects.R FILE METHOD TARGET SLOPES EFFECTS [QUANTILE], with commas in the lists.
# Prints the seconds, and then the first slope and its error, or for sfn the mean loss.
args <- commandArgs(trailingOnly = TRUE)
table <- as.data.frame(data.table::fread(args[1], na.strings = c("", "NA")))
target <- args[3]; slopes <- strsplit(args[4], ",")[[1]]; effects <- strsplit(args[5], ",")[[1]]
if (args[2] == "fixest") {
  suppressMessages(library(fixest))
  model <- as.formula(paste(target, "~", paste(slopes, collapse = "+"), "|", paste(effects, collapse = "+")))
  runs <- lapply(unique(c(1, parallel::detectCores())), function(threads) function() {
    fit <- feols(model, table, cluster = effects[1], nthreads = threads, notes = FALSE)
    c(coef(fit)[1], se(fit)[1])
  })
} else {
  suppressMessages(library(quantreg))
  tau <- as.numeric(args[6])
  table[effects] <- lapply(table[effects], factor)
  D <- as(Matrix::sparse.model.matrix(reformulate(c(slopes, effects)), table), "RsparseMatrix")
  design <- new("matrix.csr", ra = D@x, ja = D@j + 1L, ia = D@p + 1L, dimension = dim(D))
  # The work arrays hold a dense factor of all but the largest effect, with little to spare.
  rest <- ncol(D) - max(sapply(table[effects], nlevels))
  sizes <- list(nnzlmax = rest^2 / 2 + 4 * length(D@x), nsubmax = 4 * length(D@x), tmpmax = rest^2 / 2 + ncol(D))
  runs <- list(function() {
    residuals <- rq.fit.sfn(design, table[[target]], tau, control = sizes)$residuals
    mean(residuals * (tau - (residuals < 0)))
  })
}
medians <- c()
for (run in runs) {
  times <- c()
  while (sum(times) < 4) {
    began <- Sys.time()
    found <- run()
    times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
  }
  medians <- c(medians, median(if (length(times) > 1) times[-1] else times))
}
cat(sprintf("%.17g", c(min(medians), found)), "\n")
