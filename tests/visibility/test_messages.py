"""What the binder writes into one tenant's namespace about another."""

import re

import pytest

from berth_model.api import events as e
from berth_model.queues.wording import describe_eviction
from berth_model.wording import describe
from berth_query.scope import HIDDEN
from berth_query.scope.messages import for_namespace
from tests.visibility.tenants import MARKER, OWN_PODS, PLAIN_QUEUE, THEIRS

SENTENCES = {
    "held by a/b, 007/1, lab/short and 2 more.": "held by <2 of other tenants>, lab/short and 2 more.",
    "Evicted for gone/long.ago (priority): it is so.": f"Evicted for {HIDDEN} (priority): it is so.",
    "the template of ReplicaSet/web names a node": f"the template of {HIDDEN} names a node",
    "1/2 tasks in gang unschedulable: 3/4 is ahead": f"1/2 tasks in gang unschedulable: {HIDDEN} is ahead",
    f"queues research, {PLAIN_QUEUE} would fall short": f"queues research, {HIDDEN} would fall short",
    f"Queue root has child queues, such as {PLAIN_QUEUE}, and": f"Queue root has child queues, such as {HIDDEN}, and",
    "queue entitled takes back its share": None,  # Another of their pods runs in it.
    'cannot mend pod a/b: the API server answered 403 Forbidden: pods "b" in a are kept.': (
        f"cannot mend pod {HIDDEN}: the API server answered 403 Forbidden."
    ),
    "the driver reports Failed of device node-1/gpu-0": None,
    "Queue misspelt does not exist, and its queue has room in queue order": None,
    "node n lacks 2 nvidia.com/gpu for the request one/gpu: of the claim lab/data": None,
    "node n lacks the label team/tier=gold, has the taint team/own:NoSchedule and is in site/rack=1": None,
    'the API server answered 403 Forbidden: it cannot create resource "pods/binding"': None,
    "the ConfigMap kube-system/mindx-dl-deviceinfo-n is missing": None,
    "It has scheduling gates: team/review, team/data.": None,
}


@pytest.mark.parametrize(("sentence", "shown"), SENTENCES.items())
def test_names_of_other_namespaces_are_hidden_and_nothing_else(day, sentence, shown):
    assert for_namespace(day.state, "lab", day.state.queues.group_of["short"], sentence) == (
        shown or sentence
    )


def test_no_reason_or_eviction_names_the_other_tenant(day):
    state = day.state
    told = [(it.pod, describe(it.refusal)) for it in day.events(e.PodWaiting) if it.pod in OWN_PODS]
    told += [(it.pod, describe_eviction(it)) for it in day.events(e.EvictionOrdered) if it.pod in OWN_PODS]
    assert len({uid for uid, message in told if THEIRS in message}) >= 7
    for uid, message in told:
        shown = for_namespace(state, "lab", state.queues.group_of.get(uid), message)
        # The binder wrote that one while the queue was still there.
        assert not re.search(f"{MARKER}(?!gone)|{PLAIN_QUEUE}", shown), shown
        assert shown == message or re.search(f"{MARKER}|{PLAIN_QUEUE}", message)
