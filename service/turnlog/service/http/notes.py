"""/v1: notes."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1", tags=["Notes"])
