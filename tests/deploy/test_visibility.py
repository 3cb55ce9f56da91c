"""The chart's part of the visibility API, installed on a real API server."""

import base64

import typer
from cryptography import x509

from berth_cli.main import app
from berth_visibility.resources import GROUP, RESOURCES, VERSION
from tests.deploy.chart import Release, component, wait_for


def test_it_is_off_by_default_and_has_the_least_rights_when_on(tools):
    assert "visibility" not in str(tools.render(console={"enabled": True}))
    release, values = Release(tools), {"visibility": {"enabled": True}}
    values["console"] = {"enabled": True, "kubernetesTokens": True}
    release.helm("install", **values)
    try:
        pods = {component(it): it for it in release.pods(15)}
        for name in ("visibility", "console"):
            assert pods[name]["spec"]["automountServiceAccountToken"]
            command, *flags = pods[name]["spec"]["containers"][0]["args"]
            typer.main.get_command(app).commands[command].make_context(command, flags)

        asking = {(it.verb, GROUP, it.plural) for it in RESOURCES}
        reviewing = {("create", "authorization.k8s.io", "subjectaccessreviews")}
        everybody = release.rights("default")
        assert everybody >= asking
        assert release.rights("berth-visibility") - everybody == reviewing
        tokens = ("create", "authentication.k8s.io", "tokenreviews")
        assert release.rights("berth-console") - everybody == {*reviewing, tokens}
        user = f"--as=system:serviceaccount:{release.namespace}:berth-visibility"
        published = tools.get("configmap", "extension-apiserver-authentication", "-n", "kube-system", user)
        assert "requestheader-client-ca-file" in published["data"]

        policies = {component(it): it["spec"] for it in release.get("networkpolicies")}
        labels = pods["visibility"]["metadata"]["labels"].items()
        peers = [peer["podSelector"] for rule in policies["postgres"]["ingress"] for peer in rule["from"]]
        assert any(it["matchLabels"].items() <= labels for it in peers)
        assert policies["visibility"]["podSelector"]["matchLabels"].items() <= labels

        tls, registered = (
            release.secret("berth-visibility"),
            tools.get("apiservice", f"{VERSION}.{GROUP}")["spec"],
        )
        assert base64.b64decode(registered["caBundle"]).decode() == tls["ca.crt"]
        certificate = x509.load_pem_x509_certificate(tls["tls.crt"].encode())
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        assert [it.value for it in names] == ["{name}.{namespace}.svc".format(**registered["service"])]
        # Its pods never run here, and Helm must get by while the API is down.
        release.helm("upgrade", **values)
        assert release.secret("berth-visibility") == tls
    finally:
        release.uninstall()
    wait_for(lambda: GROUP not in tools.kubectl("get", "apiservices"))
