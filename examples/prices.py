"""Decide which medical tests are worth paying for, and write a report for the clinic. It needs the plot extra.

The data are those of Efron, Hastie, Johnstone and Tibshirani (2004), which come with scikit-learn. The prices are
made up. The script writes diabetes.html, and diabetes.csv for you to try ``gradselect select`` on.
"""

from sklearn.datasets import load_diabetes

from gradselect import GradientFeatureSelector, evaluate

NAMES = {
    "s1": "cholesterol",
    "s2": "LDL",
    "s3": "HDL",
    "s4": "cholesterol / HDL",
    "s5": "triglycerides",
    "s6": "glucose",
}

table = load_diabetes(as_frame=True, scaled=False).frame.rename(columns=NAMES)
table.to_csv("diabetes.csv", index=False)
table["sex"] = table["sex"].astype("category")

# One blood test gives four values, so they form a feature group that is paid for once.
selector = GradientFeatureSelector(
    costs={"age": 0, "sex": 0, "bmi": 1, "bp": 2, "lipid panel": 30, "triglycerides": 12, "glucose": 8},
    feature_groups={"lipid panel": ["cholesterol", "LDL", "HDL", "cholesterol / HDL"]},
    budget=20,
    random_state=0,
)
selector.fit(table, "target")
print("Kept, best first:", ", ".join(selector.summary().query("kept")["name"]))
print(f"They cost {selector.cost_:g}, of a budget of 20.")

# How well do those tests predict, compared with all of them?
evaluation = evaluate(selector, table, "target")
print(evaluation)
evaluation.to_html("diabetes.html")

# Another budget needs no new fit.
selector.set_budget(5)
print("A budget of 5 buys:", ", ".join(selector.get_feature_names_out()))
