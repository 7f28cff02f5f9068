from tests.retrieval.kit import cluster, fake_models, models  # noqa: F401
