from turnlog.events.log.diagnosis import durability
from turnlog.events.log.layout import KEEP_FOREVER


def not_ok(configs):
    return {each.check: each.level for each in durability(3, 3, configs) if each.level != "ok"}


def test_a_setting_that_the_broker_omits_is_a_warning():
    assert not_ok(KEEP_FOREVER | {"unclean.leader.election.enable": None}) == {
        "min.insync.replicas": "warning",
        "unclean.leader.election.enable": "warning",
    }


def test_settings_that_lose_events_are_problems():
    risky = {"min.insync.replicas": "1", "unclean.leader.election.enable": "true", "retention.ms": "1000"}
    found = not_ok(KEEP_FOREVER | risky)
    assert found == dict.fromkeys(["min.insync.replicas", "unclean.leader.election.enable", "retention"], "problem")
