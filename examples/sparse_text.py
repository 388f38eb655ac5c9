"""Find the telling words among 20,000, in a sparse matrix that stays sparse. The reviews are generated."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from gradselect import GradientFeatureSelector

rng = np.random.default_rng(0)
liked = rng.random(2000) < 0.5
telling = {True: ["superb", "moving", "witty", "gripping"], False: ["dull", "clumsy", "tedious", "shallow"]}
reviews = [
    " ".join([*(f"word{int(20_000**draw)}" for draw in rng.random(60)), *rng.choice(telling[like ^ mixed], 2)])
    for like, mixed in zip(liked, rng.random(2000) < 0.1, strict=True)
]

words, selector = CountVectorizer(), GradientFeatureSelector(8, random_state=0)
model = make_pipeline(words, selector, LogisticRegression()).fit(reviews[:1500], liked[:1500])
print("Kept, best first:", ", ".join(words.get_feature_names_out()[np.argsort(selector.ranking_)[:8]]))
print(f"Test accuracy with 8 of {selector.n_features_in_:,} words: {model.score(reviews[1500:], liked[1500:]):.1%}")
