"""Which measurements of cell nuclei go with a malignant tumour, and which of them are needed?

The data are Wolberg, Street and Mangasarian's 569 biopsies, as scikit-learn ships them. Shuffled copies of the columns
are added, so that any false discovery among those can be seen.
"""

from sklearn.datasets import load_breast_cancer

from gradselect import GradientFeatureSelectorFDR

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X = X.join(X.sample(frac=1, random_state=0).reset_index(drop=True).add_prefix("shuffled "))
malignant = y == 0

relevant = GradientFeatureSelectorFDR(0.05, random_state=0).fit(X, malignant).summary()
print(f"{len(relevant)} columns are relevant, of which {relevant.name.str.startswith('shuffled').sum()} are shuffled.")

necessary = GradientFeatureSelectorFDR(0.05, find="necessary", random_state=0).fit(X, malignant).summary()
for found in necessary.itertuples():
    print(f"q = {found.q_value:.1g}, {found.direction}:", " or ".join(found.columns))
print("Kept, best first:", ", ".join(necessary.name))
