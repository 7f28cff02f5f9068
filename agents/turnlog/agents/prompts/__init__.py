"""Prompt templates: named, versioned, and filled without evaluating anything."""

from turnlog.agents.prompts.library import Templates
from turnlog.agents.prompts.template import Template, TemplateKind

__all__ = ["Template", "TemplateKind", "Templates"]
