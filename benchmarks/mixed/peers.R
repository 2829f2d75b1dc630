# Times one peer on the data in a CSV file, and prints the median seconds. A smoother also writes its linear predictor.
# Arguments: the peer, the file, the formula, the family, and the columns that are factors.
# With the peer "export", it writes the data set of lme4 or HSAUR3 that has the formula's name to the file.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
if (peer == "export") {
  write.csv(get(data(list = arguments[3], package = c("lme4", "HSAUR3"))), arguments[2], row.names = FALSE)
  quit()
}
frame <- read.csv(arguments[2], stringsAsFactors = TRUE)
for (name in arguments[-(1:4)]) frame[[name]] <- factor(frame[[name]])
formula <- as.formula(arguments[3])
family <- get(arguments[4])
suppressMessages(library(if (peer %in% c("gam", "bam")) "mgcv" else peer, character.only = TRUE))
fit <- switch(peer,
  lme4 = if (arguments[4] == "gaussian") function() lmer(formula, frame) else function() glmer(formula, frame, family),
  glmmTMB = function() glmmTMB(formula, frame, family),
  gam = function() gam(formula, family, frame, method = "REML"),
  bam = function() bam(formula, family, frame, discrete = TRUE, nthreads = if (nrow(frame) > 1e4) 2 else 1)
)
times <- c()
while (length(times) < 9 && sum(times) < 2) {
  start <- Sys.time()
  result <- suppressMessages(suppressWarnings(fit()))
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
if (peer %in% c("gam", "bam")) writeBin(as.numeric(result$linear.predictors), paste0(arguments[2], ".eta"))
cat(median(times))
