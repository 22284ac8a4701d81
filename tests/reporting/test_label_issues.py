from types import SimpleNamespace

import numpy as np
from sklearn.linear_model import Ridge

from trainshed.reporting.label_issues import (
    compute_leave_one_out_scores,
    encode_label_issues_csv,
    find_label_issues,
)


def sample_clusters(labels, rng):
    return 3 * np.eye(20)[labels] + rng.normal(size=(len(labels), 20)) / 2


def test_leave_one_out_scores_match_refitting(monkeypatch):
    monkeypatch.setattr("trainshed.reporting.label_issues.ROWS_PER_CHUNK", 7)
    labels = np.repeat([0, 1, 2], [15, 10, 5])
    features = sample_clusters(labels, np.random.default_rng(0))
    x = np.column_stack([features / np.linalg.norm(features, axis=1, keepdims=True), np.ones(30)])
    weights = 1 / np.bincount(labels)[labels]
    for row, scores in enumerate(
        np.concatenate(list(compute_leave_one_out_scores(features, labels)))
    ):
        others = np.arange(30) != row
        ridge = Ridge(weights.mean(), fit_intercept=False)
        ridge.fit(x[others], np.eye(3)[labels[others]], weights[others])
        np.testing.assert_allclose(scores, ridge.predict(x[[row]])[0], atol=1e-5)


def test_label_issues_rank_flipped_labels_first_and_exclude_rare_class():
    truth = np.repeat([0, 1, 2], [300, 300, 15])
    labels, flipped = truth.copy(), np.arange(0, 600, 30)
    labels[flipped] = 1 - labels[flipped]
    train = SimpleNamespace(labels=labels, inputs=np.array([f"=cell{n}" for n in range(615)]))
    snapshot = SimpleNamespace(classes=("a", "b", "rare"), get_examples=lambda _: train)
    issues = find_label_issues(snapshot, sample_clusters(truth, np.random.default_rng(0)))
    assert sorted(issue.row for issue in issues[:20]) == flipped.tolist()
    assert all(issue.doubt < 0 for issue in issues if issue.label == "rare")
    assert encode_label_issues_csv(issues).startswith(b"input,label,likelier,doubt\r\n'=cell")
