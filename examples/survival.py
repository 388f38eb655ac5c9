"""Find genes that predict the time until breast cancer spreads.

It needs scikit-survival, which ships the data: 198 patients of Desmedt and others (2007). Only 51 had the event while
they were followed, so the others' times are censored.
"""

from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sksurv.datasets import load_breast_cancer
from sksurv.linear_model import CoxPHSurvivalAnalysis

from gradselect import GradientFeatureSelector

X, y = load_breast_cancer()  # y is a structured array of the event and the time
numeric = X.select_dtypes("number")  # the genes, the age and the tumour's size
selector = GradientFeatureSelector(n_features=10, random_state=0)
model = make_pipeline(selector, CoxPHSurvivalAnalysis(alpha=10))

# The concordance is the share of pairs of patients whose events the model puts in the right order. Guessing gives 0.5.
folds = KFold(5, shuffle=True, random_state=0)
concordance = cross_val_score(model, numeric, y, cv=folds).mean()
print(f"Cross-validated concordance with 10 of {numeric.shape[1]} columns: {concordance:.2f}")

selector.fit(numeric, y)
print("Kept, best first:", ", ".join(selector.summary().query("kept")["name"]))
