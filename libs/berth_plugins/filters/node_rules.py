"""The node selector, node affinity, taints, the cordon, declared features, and a reported hardware fault."""

from berth_model.api.objects import Node, Pod
from berth_model.api.reasons import Cause, Miss
from berth_model.api.selectors import CORDON, NodeRules, NodeTerm, Requirement
from berth_model.api.value import fingerprint
from berth_model.framework.filter import Filter, NodeClasses, Picks, Reads
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.framework.index.label_columns import LabelColumns
from berth_model.framework.index.node_index import NodeIndex
from berth_model.ledger import Account
from berth_model.state import State

_NO_RULES = NodeRules()
_NUMBERS = {cause: number for number, cause in enumerate(Cause, start=1)}
_NAME = "metadata.name"


class NodeRulesFilter(Filter):
    reads = Reads.NODE

    def filter(self, state: State, pod: Pod, account: Account, picks: Picks) -> Miss | None:
        return check_rules(pod.shape.rules, account.node)

    def signature(self, state: State, pod: Pod) -> None:
        return None

    def mask(self, state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Mask:
        return rows & allowed_by(index, pod.shape.rules)

    mask_if_empty = mask

    def node_classes(self, state: State, pod: Pod, index: NodeIndex) -> NodeClasses:
        return NodeClasses([rule_causes(index.labels, pod.shape.rules)])


def check_rules(rules: NodeRules | None, node: Node) -> Miss | None:
    rules = rules or _NO_RULES
    for key, value in rules.selector.items():
        if node.labels.get(key) != value:
            return Miss(Cause.SELECTOR, detail=f"{key}={value}")
    if rules.affinity and not any(term.matches(node.name, node.labels) for term in rules.affinity):
        return Miss(Cause.AFFINITY)
    if node.cordoned and not rules.tolerates(CORDON):
        return Miss(Cause.CORDONED)
    if node.taints and (taint := rules.barred_by(node.taints)):
        return Miss(Cause.TAINT, detail=str(taint))
    for feature in rules.features:
        if feature not in node.features:
            return Miss(Cause.NODE_FEATURE, detail=feature)
    return Miss(Cause.NODE_FAULT, detail=node.fault) if node.fault else None


def allowed_by(index: NodeIndex, rules: NodeRules | None) -> Mask:
    return index.node_mask(
        fingerprint(rules),
        lambda: rule_causes(index.labels, rules) == 0,
        lambda node: check_rules(rules, node) is None,
    )


def rule_causes(labels: LabelColumns, rules: NodeRules | None) -> Column:
    """`check_rules` for all nodes at once: 0 where they allow the pod, and else a number for the cause."""
    rules = rules or _NO_RULES
    tolerant = NodeRules(tolerations=rules.tolerations, features=rules.features)
    causes = labels.by_condition(
        lambda node: _NUMBERS[it.cause] if (it := check_rules(tolerant, node)) else 0
    )
    if rules.affinity:
        is_affine = np.logical_or.reduce([_matches(labels, term) for term in rules.affinity])
        causes[~is_affine] = _NUMBERS[Cause.AFFINITY]
    for key, value in rules.selector.items():
        causes[~labels.among(key, [value])] = _NUMBERS[Cause.SELECTOR]
    return causes


def _matches(labels: LabelColumns, term: NodeTerm) -> Mask:
    masks = [_meets(labels, each) for each in term.labels] + [_is_named(labels, each) for each in term.fields]
    return np.logical_and.reduce(masks) if masks else labels.mask_of(frozenset())


def _meets(labels: LabelColumns, requirement: Requirement) -> Mask:
    key = requirement.key
    match requirement.operator:
        case "In":
            return labels.among(key, requirement.values)
        case "NotIn":
            return ~labels.among(key, requirement.values)
        case "Exists":
            return labels.has(key)
        case "DoesNotExist":
            return ~labels.has(key)
        case _:
            return labels.among(key, [it for it in labels.values_of(key) if requirement.matches({key: it})])


def _is_named(labels: LabelColumns, requirement: Requirement) -> Mask:
    if requirement.key == _NAME and requirement.operator in ("In", "NotIn"):
        named = labels.mask_of(frozenset(requirement.values))
        return named if requirement.operator == "In" else ~named
    return labels.mask_of(frozenset(it for it in labels.names if requirement.matches({_NAME: it})))
