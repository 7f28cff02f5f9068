"""/openai/v1/chat/completions."""

from collections.abc import Sequence
from functools import partial

from starlette.responses import Response as Reply

from turnlog.agents.config import ChatAssistant
from turnlog.events.domain.items import Item, said_in
from turnlog.service.app import responses
from turnlog.service.app.chat_matching import exchanges_in, is_side_call
from turnlog.service.app.chats import ask_in_chat
from turnlog.service.compat.openai import door, inputs, messages
from turnlog.service.compat.openai.parameters import NewCompletion, unsupported
from turnlog.service.http.context import Anyone, Context

router = door.new_router()

CHAT_HEADERS = ("X-Conversation-Id", "X-Chat-Id", "X-OpenWebUI-Chat-Id", "X-LibreChat-Conversation-Id")
# What front ends send for a chat that has no id yet or is temporary, and for a placeholder that they could not fill.
_NO_CHAT = ("", "new", "null", "none", "undefined", "local")
_NO_CHAT_PREFIXES = ("{{", "local:")


@router.post("/chat/completions")
async def create_completion(user: Anyone, body: NewCompletion) -> Reply:
    """It stores nothing, unless a header such as `X-Conversation-Id` names the chat."""
    given, to = messages.items_from(body.messages), await door.addressee(user, body.model)
    options = messages.options_from(body)
    if to.is_customer or not isinstance(to.assistant, ChatAssistant):
        # Front ends send a limit with every request, whoever is asked.
        del options["max_output_tokens"]
    generation = inputs.generation_from(options, to, messages.OPTION_NAMES)
    asking_for = partial(inputs.asking_for, to=to, name="messages", generation=generation, metadata=body.metadata)
    chunks = partial(messages.CompletionChunks, with_usage=bool((body.stream_options or {}).get("include_usage")))
    sending, wait = door.sending_of(user), door.wait_for(user, is_streamed=bool(body.stream))

    exchanges = exchanges_in(given)
    if not exchanges or exchanges[-1].reply:
        raise inputs.invalid("messages", "must end with a user's message or a tool's")
    if chat_id := _chat_id(user, body, exchanges[-1].asked):
        asking = asking_for(exchanges[-1].asked, instructions=said_in(given)["prompt"])
        if stored := await ask_in_chat(user.account, chat_id, exchanges, asking, wait, is_retry=sending.retries > 0):
            if body.stream:
                sent: Reply = door.stream(user, responses.updates(user.account, stored), chunks(stored))
            else:
                sent = door.reply(messages.completion_object(door.answered(stored)))
            sent.headers["Content-Location"] = f"/v1/interactions/{stored.turn.interaction_id}"
            return sent

    asking = asking_for(given, instructions="")
    if not body.stream:
        return door.reply(messages.completion_object(await door.answer_unstored(user, asking, sending)))
    run = await door.state_of(user).unstored.start(user.account, asking, sending, is_streamed=True)
    return door.stream(user, run.updates(), chunks(run.begun))


def _chat_id(user: Context, body: NewCompletion, asked: Sequence[Item]) -> str:
    """Empty if nothing is to be stored."""
    chat_id = next(filter(None, (user.request.headers.get(name, "").strip() for name in CHAT_HEADERS)), "")
    if chat_id.lower() in _NO_CHAT or chat_id.startswith(_NO_CHAT_PREFIXES):
        if body.store:
            raise unsupported("store", f" without a header that names the chat, such as {CHAT_HEADERS[0]}")
        return ""
    is_aside = body.store is None and is_side_call(said_in(asked)["input"], is_streamed=bool(body.stream))
    return "" if body.store is False or is_aside else chat_id
