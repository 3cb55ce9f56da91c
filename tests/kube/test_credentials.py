import asyncio
import datetime
import os
import sys
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

from berth_kube import account, credentials
from berth_kube.client import connect
from berth_kube.credentials import Credentials, proxy_from_environment
from berth_model.errors import BadInput, Unreachable
from tests.kube.mock import ok, refusal, write_kubeconfig

COUNTING_PLUGIN = """
import json, pathlib, sys
calls = pathlib.Path(sys.argv[1])
calls.write_text(calls.read_text() + "x" if calls.exists() else "x")
status = {"token": f"token-{len(calls.read_text())}", "expirationTimestamp": "2999-01-01T00:00:00Z"}
version = "client.authentication.k8s.io/v1"
print(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
"""


def exec_user(*arguments):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    return {"exec": plugin | {"args": ["-c", *map(str, arguments)]}}


def tokens(server):
    return [request.authorization.removeprefix("Bearer ") for request in server.requests]


def write_certificate(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1))
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return str(path)


async def test_a_401_runs_the_plugin_again_once_for_all_callers(server, tmp_path):
    kubeconfig = write_kubeconfig(tmp_path, server.url, exec_user(COUNTING_PLUGIN, tmp_path / "calls"))

    async def answer(request):
        return refusal(401) if request.headers["Authorization"] == "Bearer token-1" else ok()

    server.answers = [answer] * 6
    async with connect(kubeconfig) as api:
        await asyncio.gather(*(api.get("/things") for _ in range(3)))
    assert sorted(tokens(server)) == ["token-1"] * 3 + ["token-2"] * 3


async def test_a_token_file_is_read_again_and_may_be_missing_for_a_moment(server, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    token = tmp_path / "token"
    token.write_text("first\n")
    server.answers = [ok(), ok(), ok()]
    async with connect(write_kubeconfig(tmp_path, server.url, {"tokenFile": "token"})) as api:
        await api.get("/things")
        token.write_text("second\n")
        await api.get("/things")
        token.unlink()
        await api.get("/things")
    assert tokens(server) == ["first", "second", "second"]


async def test_only_a_rotated_certificate_replaces_the_connections(tmp_path):
    pem = write_certificate(tmp_path / "client.pem")
    user = {"client-certificate": pem, "client-key": pem}
    source = Credentials(write_kubeconfig(tmp_path, "https://cluster.invalid", user))
    first = await source.current()
    same = await source.renew(first)
    write_certificate(tmp_path / "client.pem")
    rotated = await source.renew(same)
    assert first.tls is same.tls is not rotated.tls


@pytest.fixture
def service_account(tmp_path, monkeypatch):
    monkeypatch.setattr(account, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "cluster.invalid")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    write_certificate(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("first")
    return tmp_path


@pytest.mark.parametrize(("host", "in_url"), [("cluster.invalid", "cluster.invalid"), ("::1", "[::1]")])
async def test_in_a_cluster_the_service_account_is_used_and_renewed(
    service_account, monkeypatch, host, in_url
):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    source = Credentials(None)
    first = await source.current()
    (service_account / "token").write_text("second")
    second = await source.renew(first)
    assert str(first.server) == f"https://{in_url}:6443"
    assert first.tls.cert_store_stats()["x509"] == 1
    assert (first.authorization, second.authorization) == ("Bearer first", "Bearer second")


@pytest.mark.parametrize(("name", "message"), [("token", "token"), ("ca.crt", "certificate")])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")], ids=["missing", "empty"])
async def test_half_a_service_account_is_refused(service_account, name, message, damage):
    damage(service_account / name)
    with pytest.raises(BadInput, match=message):
        await Credentials(None).current()


async def test_the_users_own_kubeconfig_is_never_a_fallback(server, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path, server.url)))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(BadInput, match="not running in a cluster"):
        await Credentials(None).current()


async def test_a_server_that_the_authority_did_not_sign_is_refused(kubeconfig, tmp_path):
    server = yaml.safe_load(kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    authority = {"certificate-authority": write_certificate(tmp_path / "ca.crt")}
    async with connect(write_kubeconfig(tmp_path, server, **authority)) as api:
        with pytest.raises(Unreachable, match="certificate verify failed"):
            await api.get("/version")


GARBLED = {
    "empty": ("", "is not a kubeconfig"),
    "broken YAML": ("users:\n- token: s3cret: [", r"not valid YAML \(line 2\)"),
    "binary": ("\0\1", "not valid YAML"),
    "no context": ("users: [{name: a, user: {token: s3cret}}]", "current-context"),
    "wrong shape": ("current-context: a\ncontexts: [7]", "malformed"),
}


@pytest.mark.parametrize(("text", "message"), GARBLED.values(), ids=GARBLED.keys())
async def test_a_garbled_kubeconfig_gives_one_line_without_its_secrets(tmp_path, text, message):
    (tmp_path / "kubeconfig").write_text(text)
    with pytest.raises(BadInput, match=message) as caught:
        await Credentials(tmp_path / "kubeconfig").current()
    assert "s3cret" not in str(caught.value)
    assert "\n" not in str(caught.value)


UNUSABLE = {
    "no scheme": ("cluster.invalid", None, "must be a URL"),
    "failing plugin": (
        "https://cluster.invalid",
        exec_user("exit('log in first')"),
        "failed.*log in first",
    ),
    "missing token file": ("https://cluster.invalid", {"tokenFile": "absent"}, "absent"),
    "two-line token": ("https://cluster.invalid", {"token": "a\nb"}, "characters that no token has"),
    "bad certificate": ("https://cluster.invalid", {"client-certificate-data": "AAAA"}, "certificate or key"),
}


@pytest.mark.parametrize(("url", "user", "message"), UNUSABLE.values(), ids=UNUSABLE.keys())
async def test_unusable_credentials_name_the_cause(tmp_path, url, user, message):
    with pytest.raises(BadInput, match=message):
        await Credentials(write_kubeconfig(tmp_path, url, user)).current()


async def test_a_missing_kubeconfig_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"cannot read kubeconfig .*absent: No such file"):
        await Credentials(tmp_path / "absent").current()


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        ("127.0.0.1", False),
        ("localhost", False),
        ("[::1]", False),
        ("10.96.0.1", False),
        ("api.inside.invalid", False),
        ("10.200.0.1", True),
        ("api.outside.invalid", True),
    ],
)
def test_which_servers_go_through_a_proxy(monkeypatch, host, proxied):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.invalid, 10.96.0.0/12")
    expected = "http://proxy.invalid:3128" if proxied else None
    assert proxy_from_environment(URL(f"https://{host}:6443")) == expected
