"""A queue's node-group affinity."""

from berth_model.objects import Node, Pod
from berth_model.reasons import Cause, Miss
from berth_model.sharing.book import Sharing
from berth_model.sharing.facts import NodeGroups


def node_groups_of(sharing: Sharing, pod: Pod) -> NodeGroups | None:
    group = sharing.group_of.get(pod.uid) if sharing.queues else None
    return sharing.tree.node_groups(group.terms.queue) if group else None


def check_node_group(sharing: Sharing, pod: Pod, node: Node) -> Miss | None:
    groups = node_groups_of(sharing, pod)
    if groups and not groups.allows(node.labels):
        return Miss(Cause.NODE_GROUP, detail=sharing.group_of[pod.uid].terms.queue)
    return None
