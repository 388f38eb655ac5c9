"""Genes that predict metastasis in breast cancer, from censored times. It needs scikit-survival, which ships the data:
198 patients of Desmedt and others (2007), of whom 51 had the event."""

from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sksurv.datasets import load_breast_cancer
from sksurv.linear_model import CoxPHSurvivalAnalysis

from gradselect import GradientFeatureSelector

X, y = load_breast_cancer()  # y is a structured array of the event and the time
genes = X.select_dtypes("number")
selector = GradientFeatureSelector(10, random_state=0)
model = make_pipeline(selector, CoxPHSurvivalAnalysis(alpha=10))

concordance = cross_val_score(model, genes, y, cv=KFold(5, shuffle=True, random_state=0)).mean()
print(f"Held-out concordance with 10 of {genes.shape[1]} columns: {concordance:.2f}")
print("Kept, best first:", ", ".join(selector.fit(genes, y).summary().query("kept").name))
