# Times one R peer. Usage: Rscript peers.R FILE ROWS COLUMNS METHOD QUANTILE [BANDWIDTH or FIRST ALPHA]
# FILE holds y and then the columns of X, as doubles. Prints the seconds, then the coefficients
# or their errors. For pfnb, QUANTILE is the number of evenly spaced quantiles.
args <- commandArgs(trailingOnly = TRUE)
n <- as.integer(args[2]); p <- as.integer(args[3]); method <- args[4]; tau <- as.numeric(args[5])
values <- matrix(readBin(args[1], "double", n * (p + 1)), n)
y <- values[, 1]; X <- values[, -1, drop = FALSE]
finish <- identity
if (method == "conquer") {
  suppressMessages(library(conquer))
  h <- if (length(args) > 5) as.numeric(args[6]) else 0
  run <- function() conquer(X, y, tau = tau, kernel = "Gaussian", h = h)$coeff
} else if (method %in% c("glmnet", "conquer.reg")) {
  alphas <- as.numeric(args[6]) * 10^seq(0, -2, length = 100)
  suppressMessages(library(sub(".reg", "", method, fixed = TRUE), character.only = TRUE))
  run <- if (method == "glmnet") function() glmnet(X, y, lambda = alphas, standardize = FALSE) else
    function() conquer.reg(X, y, lambda = alphas, tau = tau)$coeff
  if (method == "glmnet") finish <- function(fit) as.matrix(coef(fit))
} else if (method == "sfn") {
  # The last column is a category. Prints the mean loss.
  suppressMessages(library(quantreg))
  D <- as(Matrix::sparse.model.matrix(~., data.frame(X[, -p], level = factor(X[, p]))), "RsparseMatrix")
  design <- new("matrix.csr", ra = D@x, ja = D@j + 1L, ia = D@p + 1L, dimension = dim(D))
  run <- function() suppressWarnings(rq.fit.sfn(design, y, tau, control = list(tmpmax = 1e6)))
  finish <- function(fit) mean(fit$residuals * (tau - (fit$residuals < 0)))
} else {
  suppressMessages(library(quantreg))
  design <- cbind(1, X)
  fit <- function(method) suppressWarnings(rq.fit(design, y, tau, method = method))$coefficients
  errors <- function() summary(rq(y ~ X, tau, method = "pfn"), se = method)$coefficients[, 2]
  start <- if (method == "pwxy") fit("pfn")
  run <- switch(method,
    pfnb = function() rq.fit.pfnb(design, y, tau = 1:tau / (tau + 1))$coefficients,
    pwxy = function() apply(boot.rq.pwxy(design, y, tau, start, R = 200)$B, 2, sd),
    rank = function() suppressWarnings(rq.fit.br(design, y, tau, ci = TRUE))$coefficients[, 2:3],
    nid = , ker = function() suppressWarnings(errors()),
    function() fit(method))
}
set.seed(0)
times <- c()
while (length(times) == 0 || (sum(times) < 1 && length(times) <= 200)) {
  began <- Sys.time()
  coefficients <- run()
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}
cat(sprintf("%.17g", c(median(if (length(times) > 1) times[-1] else times), finish(coefficients))), "\n")
