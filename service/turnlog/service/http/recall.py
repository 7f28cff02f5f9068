"""/v1: recall."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1", tags=["Recall"])
