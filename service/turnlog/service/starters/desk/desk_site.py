"""The shop's own site: its pages, and a token for whoever has signed in. Run it with: uvicorn desk_site:site"""

import os

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from turnlog import AsyncClient

site, store = FastAPI(), AsyncClient()


@site.post("/session")
async def session() -> dict[str, str]:
    minted = await store.customer_token("demo")  # Every visitor is "demo". Put your own signed-in user here.
    return {"api": os.environ.get("DESK_API", "http://127.0.0.1:8765"), "token": minted.token}


site.mount("/", StaticFiles(directory="desk_page", html=True))
