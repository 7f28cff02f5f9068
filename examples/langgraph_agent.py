"""A LangGraph graph as a turnlog agent. It needs no checkpointer: turnlog gives it the history.

turnlog run agents --agent examples/langgraph_agent.py:graph_agent
"""

from langgraph.graph import START, MessagesState, StateGraph


def reply(state: MessagesState):
    """Put your own nodes here."""
    asked = [message.content for message in state["messages"] if message.type == "human"]
    return {"messages": [("assistant", f"You have asked: {'; '.join(asked)}")]}


graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()


async def graph_agent(question, history):
    earlier = [message for turn in history for message in (("user", turn.input), ("assistant", turn.response))]
    state = await graph.ainvoke({"messages": [*earlier, ("user", question.text)]})
    return state["messages"][-1].content
