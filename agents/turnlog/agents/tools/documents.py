"""Document search as a tool."""

from typing import Annotated

from pydantic import BaseModel, Field

from turnlog.agents.caller import Caller
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.tools.contract import Tool, ToolError, ToolResult
from turnlog.agents.tools.functions import tool
from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Json


class Passage(BaseModel):
    id: str
    title: str
    text: str


def document_search(retriever: Retriever, index: str, filter: Json = None) -> Tool:
    """The index, the filters and the reader come from the question and the settings, never from the model."""

    @tool(read_only=True)
    async def search_documents(
        query: Annotated[str, Field(min_length=1, max_length=4000, description="One question that stands alone")],
        caller: Caller,
        size: Annotated[int, Field(ge=1, le=20)] = 5,
    ) -> ToolResult[list[Passage]]:
        """Search the documents, best passage first. Search separately for each thing that you need to know."""
        try:
            results = await retriever.search(
                caller.index or index,
                query,
                caller=caller,
                filter=[given for given in (filter, caller.filter) if given] or None,
                size=size,
            )
        except Refused as refusal:
            raise ToolError(refusal.reason) from refusal
        passages = [Passage(id=hit.id, title=hit.title, text=hit.full_text) for hit in results.hits]
        return ToolResult(passages, results.sources)

    return search_documents
