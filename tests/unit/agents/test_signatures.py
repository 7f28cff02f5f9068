import asyncio
import functools

import pytest

from turnlog import Answer
from turnlog.agents.signatures import problem_with
from turnlog.testing import Dialogue


def shout(question, history):
    return question.text.upper()


def branches(question, history):
    if history:
        return f"Again? {question.text}"
    answer = Answer(text="Hello")
    print(answer)
    return answer


def prints(question, history):
    print(question.text)


def streams(question, history):
    yield "Hello"


def calls_shout(question, history):
    return shout(question, history)


class Shouter:
    def __call__(self, question, history):
        return "> " + question.text


SYNCHRONOUS = [
    shout,
    branches,
    prints,
    streams,
    calls_shout,
    Shouter(),
    Shouter().__call__,
    functools.partial(shout),
    lambda question, history: question.text[::-1],
]


async def answers(question, history, text="HI"):
    return text


async def yields(question, history):
    yield "HI"


def in_thread(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return asyncio.to_thread(function, *arguments)

    return wrapper


def wrongly_annotated(question, history) -> str:
    reply = None
    for agent in (answers,):
        reply = agent(question, history)
    return reply


def shadows(question, history, shout=answers):
    return shout(question, history)


def sometimes(question, history):
    return "never" if history else yields(question, history)


class Awaitable:
    def __init__(self, question, history):
        self.__await = answers(question, history).__await__

    def __await__(self):
        return self.__await()


ASYNCHRONOUS = [
    answers,
    yields,
    in_thread(shout),
    wrongly_annotated,
    shadows,
    sometimes,
    Awaitable,
    functools.partial(answers, text="HI"),
    lambda question, history: yields(question, history),
]


@pytest.mark.parametrize("agent", SYNCHRONOUS, ids=range(len(SYNCHRONOUS)))
async def test_what_is_plainly_synchronous_is_known_before_it_fails_a_question(agent):
    assert "async def" in problem_with(agent)
    assert (await Dialogue(agent).ask("hi")).error_code == "invalid_answer"


@pytest.mark.parametrize("agent", ASYNCHRONOUS, ids=range(len(ASYNCHRONOUS)))
async def test_nothing_that_can_answer_is_refused(agent):
    assert (problem_with(agent), (await Dialogue(agent).ask("hi")).response) == ("", "HI")


def test_a_function_of_one_argument_is_refused():
    async def agent(question):
        return "Hello"

    assert "two arguments" in problem_with(agent)
