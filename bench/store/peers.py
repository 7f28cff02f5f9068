"""Each peer as a function that does one append, or one turn, in a named conversation."""

from contextlib import asynccontextmanager

from agents.extensions.memory import SQLAlchemySession
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from sqlalchemy.ext.asyncio import create_async_engine

CONNECTIONS = 32


@asynccontextmanager
async def postgres_session(address):
    engine, sessions = create_async_engine(f"postgresql+asyncpg://{address}", pool_size=CONNECTIONS, max_overflow=0), {}
    await SQLAlchemySession("tables", engine=engine, create_tables=True).get_items()

    async def append(name, asked, answered):
        session = sessions.get(name) or sessions.setdefault(name, SQLAlchemySession(name, engine=engine))
        await session.add_items([{"role": "user", "content": asked}, {"role": "assistant", "content": answered}])

    yield append
    await engine.dispose()


async def direct_opensearch(opensearch, index):
    await opensearch.indices.create(index=index, body={"settings": {"number_of_replicas": 0}})

    async def append(name, asked, answered):
        body = {"conversation_id": name, "input": asked, "response": answered}
        await opensearch.index(index=index, body=body, refresh=True)

    return append


@asynccontextmanager
async def langgraph(address):
    async def echo(state):
        return {"messages": [("assistant", state["messages"][-1].content)]}

    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(f"postgresql://{address}", min_size=CONNECTIONS, kwargs=options, open=False) as pool:
        await (saver := AsyncPostgresSaver(pool)).setup()
        graph = StateGraph(MessagesState).add_node(echo).add_edge(START, "echo").compile(checkpointer=saver)

        async def turn(name, asked, _):
            await graph.ainvoke({"messages": [("user", asked)]}, {"configurable": {"thread_id": name}})

        yield turn
