import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR

from busyhour.algorithms.svr.online import OnlineSVR


def fit_irls(model, samples, targets, rounds=60):
    for _ in range(rounds):
        model.decay_sums(0)
        model.learn_batch(samples, targets)
        model.refresh_weights()
    return model


def generate_samples(seed, count=400):
    random = np.random.default_rng(seed)
    samples = random.normal(size=(count, 4))
    noise = 0.2 * random.standard_t(3, count)
    return samples, samples @ [1, -0.5, 0, 0.2] + np.sin(2 * samples[:, 0]) + 3 + noise


@pytest.mark.parametrize(("C", "epsilon"), [(1, 0.1), (10, 0.3), (0.05, 0.0)])
def test_objective_matches_sklearn_solver(C, epsilon):
    samples, targets = generate_samples(0)
    model = fit_irls(OnlineSVR(samples[:15], 0.3, C, epsilon), samples, targets)
    inputs = model.build_inputs(samples)[:, :-1]
    reference = SVR(kernel="linear", C=C, epsilon=epsilon, tol=1e-6).fit(inputs, targets)

    def compute_objective(weights, predicted):
        return weights @ weights / 2 + C * (abs(targets - predicted) - epsilon).clip(0).sum()

    assert compute_objective(model.weights[:-1, 0], model.predict(samples)) == pytest.approx(
        compute_objective(reference.coef_[0], reference.predict(inputs)), rel=0.01
    )


def test_rbf_inputs_match_gaussian_kernel():
    samples, _ = generate_samples(1, 50)
    inputs = OnlineSVR(samples[:7], 0.4, 1, 0.1).build_inputs(samples)
    np.testing.assert_allclose(
        inputs[:, 4:-1], rbf_kernel(samples, samples[:7], gamma=0.4), atol=0.002
    )


def test_single_pass_approximates_batch_fit_in_constant_memory():
    samples, targets = generate_samples(2, 6000)
    online = OnlineSVR(samples[:20], 0.3, 1, 0.1, floor=0.3)
    size = online.sums.nbytes
    for start in range(0, 5000, 100):
        online.decay_sums(0.95)
        online.learn_batch(samples[start : start + 100], targets[start : start + 100])
        online.refresh_weights()
    batch = fit_irls(OnlineSVR(samples[:20], 0.3, 1, 0.1), samples[:5000], targets[:5000])
    errors = [abs(fit.predict(samples[5000:]) - targets[5000:]).mean() for fit in (online, batch)]
    assert errors[0] < 1.03 * errors[1]
    assert online.sums.nbytes == size


def test_duplicate_rows_predict_median():
    samples, targets = np.ones((101, 3)), np.linspace(0, 2, 101) ** 2
    model = fit_irls(OnlineSVR(samples[:2], 1, 1, 0), samples, targets)
    assert model.predict(samples[:1])[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("C", [1, 1e-9])
def test_constant_target_is_fitted_for_any_penalty(C):
    samples, _ = generate_samples(3, 60)
    model = fit_irls(OnlineSVR(samples[:5], 1, C, 0.1), samples, np.full(60, 5.0))
    np.testing.assert_allclose(model.predict(samples), 5, atol=0.11)
