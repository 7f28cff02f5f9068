"""OpenAI's API, under /openai/v1."""

from fastapi import APIRouter

ROUTERS: tuple[APIRouter, ...] = ()
