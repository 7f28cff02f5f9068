"""A LangGraph graph as a turnlog agent. turnlog gives it the history, and `interrupt()` pauses the turn.

    turnlog run agents --agent examples/langgraph_agent.py:graph_agent

`interrupt("text")` asks the customer, and returns the reply. `interrupt({"tool": ..., "arguments": ...})` asks for an
approval, and returns `{"approved": ..., "decided_by": ..., "reason": ...}`.
"""

from dataclasses import asdict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from turnlog import CannotAnswer


def as_agent(graph):
    """`graph` is compiled with your checkpointer, which holds a thread only while its question is unfinished."""

    async def run(given, thread):
        config = {"configurable": {"thread_id": thread}}
        if isinstance(given, Command) and not (graph.checkpointer and (await graph.aget_state(config)).values):
            raise CannotAnswer("the graph's checkpoint is gone: compile it with a checkpointer that outlives a restart")
        state = await graph.ainvoke(given, config)
        if interrupts := state.get("__interrupt__"):
            return {"thread": thread, "interrupts": [(each.id, each.value) for each in interrupts]}
        if graph.checkpointer:
            await graph.checkpointer.adelete_thread(thread)
        return {"text": state["messages"][-1].content}

    async def agent(question, history):
        stop = next((step.data for step in question.journal.steps if step.step_id == "graph"), None)
        if stop is None:
            said = [message for turn in history for message in (("user", turn.input), ("assistant", turn.response))]
            messages = [(role, text) for role, text in said if text] + [("user", question.text)]
            stop = await run({"messages": messages}, f"{question.conversation_id}/{question.attempt_id}")
            if "interrupts" in stop:
                await question.journal.record("graph", "interrupt", stop)
        resumed = 0
        while "interrupts" in stop:
            results = {key: await result_of(question, value) for key, value in stop["interrupts"]}
            resumed += 1
            # At most once, since what follows an approval writes.
            stop = await question.once(f"resume {resumed}", run, Command(resume=results), stop["thread"])
        return stop["text"]

    return agent


async def result_of(question, value):
    if isinstance(value, dict) and "tool" in value:
        return asdict(await question.approval(**value))
    if isinstance(value, str):
        return await question.ask_back(value)
    # Anything else may be meant for staff, and the customer must neither see it nor answer it.
    raise CannotAnswer('interrupt() takes a text for the customer, or {"tool": ..., "arguments": ...} for an approval')


def reply(state: MessagesState):
    """Put your own nodes here."""
    asked = [message.content for message in state["messages"] if message.type == "human"]
    if "refund" not in asked[-1].lower():
        return {"messages": [("assistant", f"You have asked: {'; '.join(asked)}")]}
    order = interrupt("Which order?")
    decision = interrupt({"tool": "refund", "arguments": {"order": order}})
    text = f"{order} is refunded." if decision["approved"] else f"{order} cannot be refunded. {decision['reason']}"
    return {"messages": [("assistant", text)]}


builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
# This checkpointer forgets when the process ends. Supply one that does not, such as AsyncPostgresSaver.
graph = builder.compile(checkpointer=InMemorySaver())
graph_agent = as_agent(graph)
