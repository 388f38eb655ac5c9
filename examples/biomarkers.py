"""Find which measurements of cell nuclei go with a malignant tumour, and which of them are needed.

The data are Wolberg, Street and Mangasarian's 569 biopsies, as scikit-learn ships them.
"""

from sklearn.datasets import load_breast_cancer

from gradselect import GradientFeatureSelectorFDR

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
malignant = y == 0

# A shuffled copy of a column can't be related to the diagnosis, so any discovery among these is false.
shuffled = X.sample(frac=1, random_state=0).reset_index(drop=True).add_prefix("shuffled ")
X = X.join(shuffled)

# Which columns are related to the diagnosis at all? On average, at most 5% of the discoveries are false.
relevant = GradientFeatureSelectorFDR(fdr=0.05, random_state=0).fit(X, malignant).summary()
n_shuffled = relevant["name"].str.startswith("shuffled").sum()
print(f"{len(relevant)} columns are relevant, of which {n_shuffled} are shuffled.")

# Which add something to all the others? Each discovery is a set of columns that the rows can't tell apart.
necessary = GradientFeatureSelectorFDR(fdr=0.05, find="necessary", random_state=0).fit(X, malignant).summary()
for discovery in necessary.itertuples():
    print(f"q-value {discovery.q_value:.1g}, {discovery.direction}:", " or ".join(discovery.columns))
print("Kept, best first:", ", ".join(necessary["name"]))
