"""Signing in with a Kubernetes token, which a real API server reviews."""

import json

import pytest
from playwright.sync_api import expect

from berth_kube.client import connect
from tests.console.site import console_process

RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces/lab"


@pytest.fixture
def tokens(run_aside, kubeconfig):
    """Of an account that may list the pods of `lab`, and of one that may do nothing."""

    async def issue():
        async with connect(kubeconfig) as api:
            await api.post("/api/v1/namespaces", {"metadata": {"name": "lab"}})
            named, rule = (
                {"metadata": {"name": "ann"}},
                {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
            )
            await api.post(f"{RBAC}/roles", named | {"rules": [rule]})
            subjects = [{"kind": "ServiceAccount", "name": "ann"}]
            await api.post(
                f"{RBAC}/rolebindings",
                named | {"roleRef": {"kind": "Role", "name": "ann"}, "subjects": subjects},
            )
            accounts, issued = "/api/v1/namespaces/lab/serviceaccounts", []
            for name in ("ann", "idle"):
                await api.post(accounts, {"metadata": {"name": name}})
                issued.append(
                    json.loads(await api.post(f"{accounts}/{name}/token", {"spec": {}}))["status"]["token"]
                )
            return issued

    return run_aside(issue())


def test_a_tenant_signs_in_sees_its_own_and_signs_out(page, installation, kubeconfig, tokens):
    with console_process(installation.url, "--kubernetes-tokens", f"--kubeconfig={kubeconfig}") as url:
        page.goto(f"{url}?name=gpu-a")
        dialog, token = page.get_by_role("dialog"), page.get_by_role("textbox", name="Token")
        expect(dialog).to_contain_text("Paste your Kubernetes token")
        token.fill(tokens[1])
        token.press("Enter")
        expect(dialog).to_contain_text("lab:idle may not list pods")
        token.fill(tokens[0])
        token.press("Enter")
        expect(page.locator("#subject")).to_contain_text("lab/late")
        assert page.evaluate("Object.values(localStorage)").count(tokens[0]) == 0

        page.goto(f"{url}?name=gpu-b")
        expect(page.locator("#subject")).to_contain_text("<another tenant>")
        assert "shop/" not in page.content()
        page.get_by_role("button", name="Sign out").click()
        expect(dialog).to_contain_text("Paste your Kubernetes token")
