from tests.integration.agents.retrieval.kit import cluster, fake_models, models  # noqa: F401
