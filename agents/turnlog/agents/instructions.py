"""What a question's own `prompt` does to its assistant's instructions. Pure."""

from typing import Literal

from turnlog.agents.contract import CannotAnswer

PromptRule = Literal["add", "replace", "refuse"]
NO_PROMPT = 'this assistant takes no prompt, as its settings say prompt = "refuse"'


def instructions_for(rule: PromptRule, instructions: str, prompt: str) -> str:
    if prompt and rule == "refuse":
        raise CannotAnswer(NO_PROMPT, "prompt_refused")
    if prompt and rule == "replace":
        return prompt
    return "\n\n".join(filter(None, (instructions, prompt)))
