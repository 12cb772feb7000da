import fnmatch
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ecluse.limits.spec import DEFAULT_LADDER, BudgetKey, Kind, Limits
from ecluse.terms import Class, Flow, Path
from statd.rules.document import parse
from statd.rules.match import LATELY, Rulebook
from statd.rules.model import Rule
from statd.rules.names import PatternIndex
from statd.rules.shipped import SHIPPED

ONE, TWO = "203.0.113.7", "203.0.113.8"
SES = Path("", "smtp.example.net", "", relay="ses")


def book(*rules):
    return Rulebook(parse(f"limits: [{', '.join(rules)}]", "test"))


def path(mx="mx.example.com", address="192.0.2.1", public_id=ONE):
    return Path(public_id, mx, address)


def charged(rules, kind, via=None, domain="example.com", tenant="default", retry=False, now=0):
    budgets = rules.for_flow(Flow(via or path(), domain, tenant, Class.BULK, retry), now)
    return {budget.key.label: budget.limits for budget in budgets if budget.key.kind == kind}


def test_an_unknown_mx_gets_one_connection_per_address_and_public_id():
    assert charged(book(), "mx") == {
        f"mx * at 192.0.2.1 from {ONE}": Limits(max_connections=1, max_messages_per_connection=100)
    }


def test_a_list_of_patterns_shares_one_budget_for_each_public_id():
    rules = book("{mx: [a.test, '*.b.test'], max_connections: 4}")
    first = charged(rules, "mx", path("a.test"))
    assert first == charged(rules, "mx", path("x.y.b.test", "192.0.2.2"))
    assert first.keys().isdisjoint(charged(rules, "mx", path("a.test", public_id=TWO)))


def test_an_unshared_rule_counts_each_address():
    rules = book("{mx: '*.a.test', max_connections: 4, shared: false}")
    assert list(charged(rules, "mx", path("x.a.test"))) == [f"mx *.a.test at 192.0.2.1 from {ONE}"]


def test_every_named_rule_applies_and_the_terms_are_the_tightest():
    rules = book(
        "{mx: '*.a.test', max_connections: 9, max_messages_per_connection: 5, timeouts: {dot: 2m}}",
        "{mx: 'mx?.a.test', max_connections: 3, tls: required, timeouts: {connect: 5s}}",
    )
    budgets, terms, *_ = rules.for_path(path("mx1.a.test"), 0)
    assert sorted(budget.limits.max_connections for budget in budgets) == [3, 9]
    assert (terms.max_connections, terms.max_messages_per_connection, terms.tls_required) == (3, 5, True)
    assert BudgetKey.parse(terms.budget).pattern == "mx?.a.test"
    assert dict(terms.timeouts) == {"dot": 120, "connect": 5}


def test_the_star_gives_only_what_no_named_rule_sets():
    rules = book("{domain: yahoo.com, per_hour: 200000}", "{domain: '*', per_hour: 100000, per_day: 500000}")
    assert charged(rules, "domain", domain="yahoo.com") == {
        f"domain yahoo.com from {ONE}": Limits(per_hour=200_000, per_day=500_000)
    }
    assert charged(rules, "domain") == {
        f"domain example.com from {ONE}": Limits(per_hour=100_000, per_day=500_000)
    }


def test_one_pattern_overrides_a_shipped_provider_field_by_field():
    rules = book("{mx: '*.google.com', max_connections: 8, tls: opportunistic}")
    found = rules.for_path(path("alt1.googlemail.com"), 0)
    (budget,) = found.budgets
    assert budget.key == book().for_path(path("aspmx.l.google.com"), 0).budgets[0].key
    assert budget.limits == Limits(max_connections=8, max_messages_per_connection=50)
    assert budget.origins["max_connections"] == "mx *.google.com"
    assert budget.origins["max_messages_per_connection"].endswith("(shipped)")
    assert (found.provider, found.terms.tls_required) == ("Google", False)


def test_a_rule_for_some_public_ids_leaves_the_others_alone():
    rules = book(
        f"{{mx: '*.orange.fr', public_ids: [{TWO}], max_connections: 3, per_hour: 2000, reserve: 5%}}"
    )
    one, two = (rules.for_path(path("smtp-in.orange.fr", public_id=ip), 0).budgets for ip in (ONE, TWO))
    assert [budget.limits for budget in one + two] == [
        Limits(max_connections=2, max_messages_per_connection=100),
        Limits(max_connections=3, max_messages_per_connection=100, per_hour=2000, reserve=0.05),
    ]


def test_a_domain_can_have_one_budget_over_all_public_ids():
    rules = book("{domain: example.com, per_hour: 100, per_ip: false}", "{domain: '*', per_day: 900}")
    assert charged(rules, "domain", path(public_id=TWO)) == {
        "domain example.com": Limits(per_hour=100),
        f"domain example.com from {TWO}": Limits(per_day=900),
    }


def test_an_unknown_name_at_a_providers_address_falls_under_its_rule_for_a_while():
    rules = book()
    yahoo = charged(rules, "mx", path("mta5.am0.yahoodns.net"))
    revised = rules.revised([Rule(domain="*", per_hour=5)])
    assert charged(revised, "mx", path("vanity.test"), now=LATELY - 1) == yahoo
    assert charged(revised, "mx", path("vanity.test", "192.0.2.2")) != yahoo
    assert charged(revised, "mx", path("vanity.test"), now=LATELY + 1) != yahoo


@pytest.mark.parametrize("own", ["paused: 2020-01-01", "per_hour: 100", "max_connections: 50"])
def test_a_rule_of_its_own_does_not_take_a_name_out_of_its_providers_rule(own):
    rules = book(f"{{mx: vanity.test, {own}}}")
    google = charged(rules, "mx", path("aspmx.l.google.com"))
    found = rules.for_path(path("vanity.test"), 1)
    assert (found.provider, found.terms.tls_required, found.terms.max_connections) == ("Google", True, 5)
    assert charged(rules, "mx", path("aspmx.l.google.com")) == google


def test_an_address_seen_under_a_removed_rule_is_unknown_again():
    rules = book("{mx: a.test, max_connections: 7}")
    rules.for_path(path("a.test"), 0)
    assert rules.revised([]).for_path(path("b.test"), 0).terms.max_connections == 1


def test_a_relay_has_one_budget_with_defaults_and_no_reserve():
    rules = book("{relay: ses, per_hour: 150}", "{ip: '*', per_day: 5}", "{mx: '*', per_day: 5}")
    assert [budget.limits for budget in rules.for_path(SES, 0).budgets] == [
        Limits(max_connections=3, max_messages_per_connection=100, per_minute=60, per_hour=150, reserve=0)
    ]


def test_every_tenant_has_a_ceiling_and_keeps_its_budget_when_it_gets_a_rule():
    assert charged(book(), "tenant", tenant="acme") == {"tenant acme": Limits(per_day=1000, cold_per_day=600)}
    assert charged(book("{tenant: acme, trusted: true, per_day: 5000}"), "tenant", tenant="acme") == {
        "tenant acme": Limits(per_day=5000, cold_per_day=600, trusted=True)
    }
    assert charged(book(), "tenant")["tenant default"].per_day == 100_000_000


def test_a_retry_is_not_counted_for_its_tenant_but_is_paused_with_it():
    assert charged(book(), "tenant", retry=True) == {}
    paused = charged(book("{tenant: default, paused: true}"), "tenant", retry=True)
    assert list(paused.values()) == [Limits(paused_until=math.inf)]


def test_a_pause_does_not_displace_the_budget_that_answers_for_an_mx():
    before, after = (
        each.for_path(path(), 0) for each in (book(), book("{mx: mx.example.com, paused: true}"))
    )
    assert after.budgets[0] == before.budgets[0]
    assert after.budgets[1].limits.paused_until == math.inf


def test_pausing_the_star_holds_a_provider_whose_own_pause_has_ended():
    rules = book("{mx: '*', paused: true}", "{mx: '*.yahoodns.net', paused: 2020-01-01}")
    assert math.inf in [
        limits.paused_until for limits in charged(rules, "mx", path("a.yahoodns.net")).values()
    ]


def test_warm_up_takes_the_default_ladder():
    (limits,) = charged(book(f"{{ip: {ONE}, warmup: {{start: 1970-01-02}}}}"), "ip").values()
    assert (limits.warmup.starts_at, limits.warmup.days) == (86_400, DEFAULT_LADDER)
    assert Limits.decode(limits.encode()) == limits


@pytest.mark.parametrize("rule", [rule for rule in SHIPPED if rule.name], ids=lambda rule: rule.patterns[0])
def test_each_shipped_provider_matches_its_own_rule_alone(rule):
    for pattern in rule.patterns:
        found = book().for_path(path(pattern.replace("*", "mx")), 0)
        assert (found.provider, len(found.budgets)) == (rule.name, 1)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.text("ab.*?", min_size=1, max_size=5), unique=True), st.text("ab.", min_size=1, max_size=6)
)
def test_the_index_finds_what_trying_each_pattern_finds(patterns, name):
    found = [pattern for pattern, _ in PatternIndex((pattern, None) for pattern in patterns).find(name)]
    assert sorted(found) == sorted(pattern for pattern in patterns if fnmatch.fnmatchcase(name, pattern))


def test_a_key_survives_its_string_form():
    key = BudgetKey(Kind.TENANT, "", "odd|name", "2001:db8::1")
    assert BudgetKey.parse(str(key)) == key
