# Head circumference by age with mboost, for boosting.py.
# Arguments: a folder that holds train.csv, test.csv and grid.csv; the number of iterations.
suppressMessages(library(mboost))
arguments <- commandArgs(trailingOnly = TRUE)
in_folder <- function(name) file.path(arguments[1], name)

train <- read.csv(in_folder("train.csv"))
v <- read.csv(in_folder("grid.csv"))$v
data <- list(below = factor(outer(train$y, v, "<=")), age = train$age^(1 / 3), v = v)
time <- system.time(
  model <- mboost(
    below ~ bbs(age) %O% bbs(v),
    data = data,
    family = Binomial(link = "probit"),
    control = boost_control(mstop = as.integer(arguments[2]), nu = 0.5)
  )
)

ages <- pmin(pmax(read.csv(in_folder("test.csv"))$age^(1 / 3), min(data$age)), max(data$age))
cdf <- predict(model, newdata = list(age = ages, v = v), type = "response")
write.csv(matrix(cdf, nrow = length(ages)), in_folder("cdf.csv"), row.names = FALSE)
cat(time[["user.self"]] + time[["sys.self"]])
