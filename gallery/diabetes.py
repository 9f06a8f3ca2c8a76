"""Which variables predict the progression of diabetes?

The inclusion plot for ten baseline measurements on 442 patients. Run as a script, this writes it with the
loss and stability plots to diabetes.html, an interactive page that needs no network.
"""

from pathlib import Path

import statsmodels.formula.api as smf

import stabviz

data = stabviz.datasets.diabetes()
fit = smf.ols("progression ~ " + " + ".join(data.columns.drop("progression")), data).fit()
result = stabviz.vis(fit, rng=1)
chart = result.plot()

if __name__ == "__main__":
    page = Path("diabetes.html").resolve()
    html = stabviz.to_html(chart, result.plot("loss"), result.plot("stability"), title="Diabetes")
    page.write_text(html, encoding="utf-8")
    print(f"{result}\n\nOpen {page} in a browser.")
