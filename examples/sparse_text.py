"""Find the eight telling words among thousands, in a sparse matrix that stays sparse. The reviews are made up."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from gradselect import GradientFeatureSelector

PRAISE = ["superb", "moving", "witty", "gripping"]
BLAME = ["dull", "clumsy", "tedious", "shallow"]
N_FILLER_WORDS = 20_000
N_TRAINING_REVIEWS = 1500

rng = np.random.default_rng(0)


def write_review(liked: bool) -> str:
    """Return 60 filler words and two telling ones. In one review of ten, the telling words mislead."""
    # As in real text, a few filler words are common and most are rare.
    filler = [f"word{int(N_FILLER_WORDS**draw)}" for draw in rng.random(60)]
    praises = liked if rng.random() < 0.9 else not liked
    telling = rng.choice(PRAISE if praises else BLAME, 2)
    return " ".join([*filler, *telling])


y = rng.random(2000) < 0.5
reviews = [write_review(liked) for liked in y]

vectorizer = CountVectorizer()
selector = GradientFeatureSelector(n_features=8, random_state=0)
model = make_pipeline(vectorizer, selector, LogisticRegression())
model.fit(reviews[:N_TRAINING_REVIEWS], y[:N_TRAINING_REVIEWS])

words = vectorizer.get_feature_names_out()
best_first = np.argsort(selector.ranking_)
accuracy = model.score(reviews[N_TRAINING_REVIEWS:], y[N_TRAINING_REVIEWS:])
print("Kept, best first:", ", ".join(words[best_first[:8]]))
print(f"Test accuracy with 8 of {len(words):,} words: {accuracy:.1%}")
