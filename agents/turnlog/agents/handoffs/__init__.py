"""How configured assistants hand off and delegate: their settings, and the tools that a model is offered for it."""
