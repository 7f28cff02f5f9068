import pytest
from fastapi import APIRouter

from turnlog import Misconfigured, Refused
from turnlog.events.domain import model as m
from turnlog.service.app import customers
from turnlog.service.http.app import with_audiences
from turnlog.service.http.identity import oidc_identity
from turnlog.service.settings import Settings, load_settings


@pytest.mark.parametrize(
    ("groups", "default", "role", "serves"),
    [
        ((), "user", "user", ()),
        ((), "customer", "customer", ()),
        (("shoppers",), "user", "customer", ()),
        (("admins",), "customer", "user", ()),
        (("support", "support:eu"), "customer", "staff", ("*",)),
        (("support:eu", "support:us", "supporters"), "customer", "staff", ("eu", "us")),
    ],
)
def test_an_oidc_users_groups_give_the_role(groups, default, role, serves):
    named = {"oidc_staff_group": "support", "oidc_customer_group": "shoppers", "oidc_operator_group": "admins"}
    identity = oidc_identity(Settings(**named, oidc_default_role=default), "ann", groups)
    assert (identity.role, identity.serves) == (role, serves)
    assert oidc_identity(Settings(), "ann", (*groups, ":eu")).role == "user"


def test_a_route_that_does_not_say_whom_it_is_for_stops_the_api_from_starting():
    router = APIRouter()

    @router.get("/v1/later")
    async def later() -> None: ...

    with pytest.raises(TypeError, match="/v1/later must take its caller"):
        with_audiences(router)


def test_a_kind_of_event_that_nobody_listed_is_closed_to_customers():
    class Later(m.Event):
        pass

    assert customers.shown_event(Later(conversation_id="c")) is None
    with pytest.raises(Refused, match="may not"):
        customers.check_write(Later(conversation_id="c"), Settings())


def test_origins_are_read_as_browsers_send_them_and_a_bad_one_is_explained(monkeypatch):
    for text in (
        "https://Shop.example:443/, http://localhost:3000",
        '["https://shop.example","http://localhost:3000"]',
    ):
        monkeypatch.setenv("TURNLOG_CORS_ORIGINS", text)
        assert load_settings().cors_origins == ("https://shop.example", "http://localhost:3000")
    for bad in ("shop.example", "https://shop.example/chat", "https://*.example", "null"):
        with pytest.raises(Misconfigured, match=r"cors_origins.*an origin is"):
            load_settings(cors_origins=[bad])
