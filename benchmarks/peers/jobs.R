# Usage: Rscript jobs.R PACKAGE JOB, in a directory of files of raw doubles: X, y and the job's other inputs.
# Writes `out`: the seconds taken, then the job's result.
arguments <- commandArgs(TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
read_doubles <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read_doubles("y")
n <- length(y)
X <- matrix(read_doubles("X"), n)
p <- ncol(X)
colnames(X) <- paste0("x", 1:p)
data <- data.frame(X, y)

measure_cpu_time <- function(call) {
  timing <- system.time(value <- call())
  list(seconds = timing[["user.self"]] + timing[["sys.self"]], value = value)
}

measure_elapsed_time <- function(call) system.time(call())[["elapsed"]]

# Times fit(weights) over all the resamples. A short loop is repeated for its minimum time, as in timing.py.
time_resamples <- function(fit) {
  weight_matrix <- matrix(read_doubles("weights"), n)
  fit_all <- function() lapply(seq_len(ncol(weight_matrix)), function(b) fit(weight_matrix[, b]))
  run <- measure_cpu_time(fit_all)
  if (run$seconds < 0.5) run$seconds <- min(run$seconds, replicate(2, measure_cpu_time(fit_all)$seconds))
  run
}

# Returns the seconds, then each variable's inclusion probability at AIC.
# extract_best_subsets(fit) gives the RSS and the inclusion mask of the best model of each size.
compute_linear_inclusion <- function(run, extract_best_subsets) {
  weight_matrix <- matrix(read_doubles("weights"), n)
  inclusion_masks <- sapply(seq_len(ncol(weight_matrix)), function(b) {
    subsets <- extract_best_subsets(run$value[[b]])
    null_rss <- sum(weight_matrix[, b] * (y - weighted.mean(y, weight_matrix[, b]))^2)
    rbind(FALSE, subsets$which)[which.min(n * log(c(null_rss, subsets$rss)) + 2 * 0:p), ]
  })
  c(run$seconds, rowMeans(inclusion_masks))
}

# Returns the seconds of the fastest of `settings`, then its coefficients for the first resample.
time_lasso <- function(family, settings) {
  penalties <- read_doubles("penalties")
  runs <- lapply(settings, function(setting) {
    time_resamples(function(w) do.call(glmnet, c(list(X, y, family, weights = w, lambda = penalties), setting)))
  })
  run <- runs[[which.min(sapply(runs, `[[`, "seconds"))]]
  c(run$seconds, as.matrix(coef(run$value[[1]])))
}

time_averaging <- function(call) with(measure_cpu_time(call), c(seconds, value$probne0[-1]))
fit_bas_linear <- function(...) bas.lm(y ~ ., data, prior = "g-prior", alpha = n, modelprior = beta.binomial(1, 1), ...)
cores <- parallel::detectCores()

set.seed(1)
out <- switch(paste(arguments, collapse = " "),
  "leaps gaussian" = compute_linear_inclusion(
    time_resamples(function(w) regsubsets(X, y, weights = w, nvmax = p, really.big = TRUE)),
    function(fit) with(summary(fit), list(rss = rss, which = which[, colnames(X)]))
  ),
  "lmSubsets gaussian" = {
    with_intercept <- cbind(intercept = 1, X)
    compute_linear_inclusion(
      time_resamples(function(w) lmSubsets_fit(with_intercept, y, weights = w, include = 1)),
      function(fit) list(rss = fit$submodel$RSS[-1], which = as.matrix(fit$subset)[-1, -1])
    )
  },
  "bestglm binomial" = {
    run <- time_resamples(function(w) bestglm(data, family = binomial, IC = "AIC", weights = w))
    c(run$seconds, rowMeans(sapply(run$value, function(fit) colnames(X) %in% names(coef(fit$BestModel)))))
  },
  "glmnet gaussian" = time_lasso("gaussian", list(list(type.gaussian = "covariance"), list(type.gaussian = "naive"))),
  "glmnet binomial" = time_lasso("binomial", list(list(type.logistic = "Newton"), list(type.logistic = "modified.Newton"))),
  "BAS gaussian" = time_averaging(function() fit_bas_linear(method = "deterministic", n.models = 2^p)),
  "BAS binomial" = time_averaging(function() {
    bas.glm(y ~ ., binomial(), data, betaprior = bic.prior(n), modelprior = beta.binomial(1, 1),
            method = "deterministic", n.models = 2^p)
  }),
  "BAS mcmc" = {
    steps <- read_doubles("steps")
    runs <- replicate(read_doubles("runs"), time_averaging(function() {
      fit_bas_linear(method = "MCMC", n.models = steps, MCMC.iterations = steps, burnin.iterations = steps / 10,
                     renormalize = FALSE)
    }))
    c(mean(runs[1, ]), runs[-1, ])
  },
  "BMS gaussian" = with(
    measure_cpu_time(function() bms(cbind(y, X), g = "UIP", mprior = "random", mcmc = "enumerate", user.int = FALSE)),
    c(seconds, coef(value, order.by.pip = FALSE)[, "PIP"])
  ),
  "mplot vis" = measure_elapsed_time(function() vis(lm(y ~ ., data), B = 100, cores = cores)),
  "mplot bglmnet" = measure_elapsed_time(function() bglmnet(lm(y ~ ., data), B = 100, cores = cores)),
  "mplot af" = measure_elapsed_time(function() af(lm(y ~ ., data), B = 60, n.c = 20, cores = cores))
)
writeBin(as.double(out), "out")
