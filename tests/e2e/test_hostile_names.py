"""The API server checks next to nothing in the name of a PodDisruptionBudget."""

import secrets


async def test_budgets_with_a_very_long_name_or_a_nul_stop_nothing(cluster):
    path, long = (
        f"/apis/policy/v1/namespaces/{cluster.namespace}/poddisruptionbudgets",
        secrets.token_hex(1400),
    )
    names = [f"{long}a", f"{long}b", "a\0b", "a\\x00b"]
    await cluster.node("n", gpus=1)
    try:
        for name in names:
            await cluster.api.post(
                path, {"metadata": {"name": name}, "spec": {"maxUnavailable": 1, "selector": {}}}
            )
        keys = {f"{cluster.namespace}/{name}" for name in names}
        kind = await cluster.until(
            lambda state: next((it for it in state.facts if keys <= state.facts[it].keys()), None)
        )
        await cluster.pod("after", gpus=1)
        await cluster.running("after")
        query = "SELECT DISTINCT about, body -> 'fact' ->> 'key' FROM audit.events WHERE starts_with(about, :start)"
        assert len(await cluster.sql(query, start=f"{kind}:{cluster.namespace}/")) == len(names)
    finally:
        await cluster.api.delete(path)
    await cluster.until(lambda state: keys.isdisjoint(state.facts[kind]))
