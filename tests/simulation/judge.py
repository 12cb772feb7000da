"""Judge a run from what the receivers saw. It shares no arithmetic with the code that it judges."""

from bisect import bisect_left, bisect_right
from itertools import pairwise
from math import inf

from ecluse.terms import Class

MINUTE, HOUR, DAY = 60, 3600, 86_400
GRACE = 20  # A permit may start this long after its grant, when statd's messages or commits are late.
STRANDED_FOR = 30


def applies(rule, flow):
    """The scenarios' rules name one thing each, with no wildcard."""
    path = flow.path
    return (
        (rule.mx == path.mx and not path.relay)
        or rule.relay == path.relay
        or rule.ip == path.public_id
        or rule.domain == flow.domain
        or (rule.tenant == flow.tenant and not flow.retry)
    )


def pace(rule):
    """Messages a minute."""
    return rule.per_minute or (rule.per_hour / 60 if rule.per_hour else inf)


def caps(rule, mail_class):
    """What a class may not go beyond: a span, whether only cold mail counts, and a number."""
    first = mail_class is Class.TRANSACTIONAL
    spread = not rule.per_minute and rule.per_hour
    found = {}
    if not (first and spread and rule.per_hour < 360):
        found[MINUTE, False] = pace(rule) + max(1, pace(rule) / 6)
    for span, cap in ((HOUR, rule.per_hour), (DAY, rule.per_day)):
        if cap and not (first and rule.relay):
            reserved = not (first or rule.relay or (span == HOUR and spread and cap >= 360))
            found[span, False] = cap * 0.9 + 0.5 if reserved else cap
    if rule.cold_per_day and mail_class is Class.COLD:
        found[DAY, True] = rule.cold_per_day
    return found


def counted(world, rule, cold):
    return [
        arrival
        for arrival in world.arrivals
        if applies(rule, arrival.flow) and (not cold or arrival.flow.mail_class is Class.COLD)
    ]


def versions(world, index, start, end):
    """Each form that a rule had in a period. Edits keep the rules in their order."""
    ends = [since for since, _ in world.rules[1:]] + [inf]
    return [
        rules[index]
        for (since, rules), until in zip(world.rules, ends, strict=True)
        if since <= end and until >= start
    ]


def broken_limits(world):
    for index, rule in enumerate(world.rules[0][1]):
        yield from _broken_caps(world, index, rule)
        if rule.max_connections:
            yield from _broken_connections(world, index, rule)
        for arrival in counted(world, rule, cold=False):
            if all(each.paused for each in versions(world, index, arrival.started_at - GRACE, arrival.at)):
                yield f"a message left during the pause of {rule.label}"


def _broken_caps(world, index, rule):
    for cold in (False, True) if rule.cold_per_day else (False,):
        arrivals = counted(world, rule, cold)
        times = [arrival.at for arrival in arrivals]
        for last, arrival in enumerate(arrivals):
            mail_class = arrival.flow.mail_class
            for span, of_cold in caps(rule, mail_class):
                if of_cold != cold:
                    continue
                since = _pace_lowered_at(world, index, arrival.at) if span == MINUTE else -inf
                first = bisect_right(times, max(since, arrival.at - span))
                # Mail that may go beyond this class's cap can have overtaken it since its grant.
                overtook = sum(
                    other.flow.mail_class is Class.TRANSACTIONAL
                    and mail_class is not Class.TRANSACTIONAL
                    and caps(rule, Class.TRANSACTIONAL).get((span, cold))
                    != caps(rule, mail_class)[span, cold]
                    for other in arrivals[max(first, bisect_left(times, arrival.started_at - GRACE)) : last]
                )
                # What a faster pace let through stays in the minute; a cap binds from its edit on.
                lingering = MINUTE if span == MINUTE else 0
                forms = versions(world, index, arrival.started_at - GRACE - lingering, arrival.at)
                allowed = max(caps(form, mail_class).get((span, cold), inf) for form in forms)
                if (seen := last - first + 1) - overtook > allowed + 1e-6:
                    yield f"{seen} messages in {span} s under {rule.label}, which allows {allowed:.0f}"


def _pace_lowered_at(world, index, now):
    """A lower pace counts from its edit on."""
    edits = pairwise(world.rules)
    return max(
        (at for (_, old), (at, new) in edits if at <= now and pace(new[index]) < pace(old[index])),
        default=-inf,
    )


def _broken_connections(world, index, rule):
    for socket in world.sockets:
        if socket.path.mx != rule.mx and socket.path.relay != rule.relay:
            continue
        forms = versions(world, index, socket.opened_at - GRACE, socket.opened_at)
        beside = sum(
            free or not _is_counted_apart(world, other, socket.opened_at) for other, free in socket.beside
        )
        if beside >= max(form.max_connections for form in forms):
            yield f"{beside + 1} connections under {rule.label}"
        forms = versions(
            world, index, socket.opened_at - GRACE, max(socket.opened_at, socket.last_message_at)
        )
        if socket.messages > max(form.max_messages_per_connection for form in forms):
            yield f"{socket.messages} messages on a connection under {rule.label}"


def _is_counted_apart(world, socket, now):
    """A frozen host, or a cut-off one that awaits a reply, can keep a socket for longer than statd knows."""
    new_leader = any(socket.opened_at < since <= now for since in world.statd.leaders)
    return socket.stranded_at <= now and (new_leader or now > socket.stranded_at + STRANDED_FOR)


def idle_or_starved(world, lanes, start, lost):
    """After a calm period in which every lane had mail. Crashes may have cost each cap `lost` tokens."""
    minutes = (world.now - start) / MINUTE
    rules = {lane: [rule for rule in world.rules[-1][1] if applies(rule, lane.flow)] for lane in lanes}
    capped = {
        lane
        for lane in lanes
        for rule in rules[lane]
        if _reached_a_cap(world, rule, lane.flow.mail_class, start, lost)
    }
    # A lane that meets its cap on the way changes which limit binds the others.
    steady = not any(lane.delivered for lane in capped)
    for lane in lanes:
        sent = {
            rule: sum(arrival.at >= start for arrival in counted(world, rule, False)) for rule in rules[lane]
        }
        # Transactional mail may go ahead of a slow spread, and so leave nothing of it.
        overtaken = any(
            sent[rule] > pace(rule) * minutes + 2 and (MINUTE, False) not in caps(rule, Class.TRANSACTIONAL)
            for rule in sent
        )
        if not (lane.delivered or lane in capped or overtaken):
            yield f"{lane.host.name} starved: {lane.flow[1:]}"
        if (
            steady
            and lane not in capped
            and not any(sent[rule] + 1 >= 0.95 * pace(rule) * minutes for rule in sent)
        ):
            yield f"no limit of {lane.flow[1:]} was 95% used: {list(sent.values())} in {minutes:.1f} min"


def _reached_a_cap(world, rule, mail_class, start, lost):
    for (span, cold), cap in caps(rule, mail_class).items():
        times = [arrival.at for arrival in counted(world, rule, cold)]
        for moment in (start, world.now):
            used = bisect_right(times, moment) - bisect_left(times, moment - span - 5 * MINUTE)
            if span > MINUTE and used + lost >= 0.95 * cap:
                return True
    return False
