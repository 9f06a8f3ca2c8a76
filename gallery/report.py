"""Every analysis of the diabetes data on one page.

Run as a script, this writes the full report to stability.html, which needs no network. The chart is the one
that opens the report: where subset selection, the lasso, model averaging and the fence agree.
"""

import statsmodels.formula.api as smf

import stabviz

data = stabviz.datasets.diabetes()
fit = smf.ols("progression ~ " + " + ".join(data.columns.drop("progression")), data).fit()
report = stabviz.report(fit, rng=1)
chart = report.agreement.plot()

if __name__ == "__main__":
    path = report.save("stability.html")
    print(f"{report.agreement}\n\nOpen {path} in a browser.")
