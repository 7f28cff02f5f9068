"""The models of one process, by name."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from turnlog.agents.config import DEFAULT_MODEL, ModelConfig
from turnlog.agents.models.interface import Model, ModelFailed

if TYPE_CHECKING:
    from turnlog.agents.spending.budgets import Budgets


class Models:
    """Make one per process: its models' concurrency limits and pauses hold for all who share it."""

    def __init__(self, models: Mapping[str, Model] | None = None) -> None:
        self._models = dict(models or {})

    @classmethod
    def from_configs(cls, configs: Mapping[str, ModelConfig], budgets: "Budgets | None" = None) -> "Models":
        """Opens no connection."""
        if not configs:
            return cls()
        from turnlog.agents.models.client import endpoint_models

        return cls(endpoint_models(configs, budgets))

    @property
    def names(self) -> list[str]:
        return sorted(self._models)

    @property
    def default(self) -> Model | None:
        """The model named `default`, or the only one."""
        if len(self._models) == 1:
            return next(iter(self._models.values()))
        return self._models.get(DEFAULT_MODEL)

    def get(self, name: str = "") -> Model:
        """The default model, if `name` is empty."""
        model = self.default if name in ("", DEFAULT_MODEL) else self._models.get(name)
        if model is None:
            known = f"the models are: {', '.join(self.names)}" if self._models else "set TURNLOG_MODEL_URL"
            raise ModelFailed(f"there is no model named {name or DEFAULT_MODEL!r}; {known}", "unknown_model")
        return model

    async def aclose(self) -> None:
        for model in self._models.values():
            if close := getattr(model, "aclose", None):
                await close()
