import asyncio
import ssl

import aiohttp
import pytest

from berth_cli.serve.admission import ADMISSION
from berth_model.errors import BadInput
from berth_runtime.certificate import Certificate
from berth_webhook.server import Webhook
from tests.e2e.webhook import write_certificate


@pytest.fixture
def certificate(tmp_path):
    write_certificate(tmp_path)
    return Certificate(tmp_path / "tls.crt", tmp_path / "tls.key")


async def test_it_fails_open_and_outlasts_a_half_written_certificate(tmp_path, certificate):
    trust = ssl.create_default_context(cafile=tmp_path / "tls.crt")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    port = asyncio.get_running_loop().create_future()
    serving = asyncio.create_task(
        Webhook(ADMISSION, certificate, None).serve("127.0.0.1", 0, port.set_result)
    )
    url = f"https://127.0.0.1:{await port}/webhook"
    (tmp_path / "tls.key").write_text("-----BEGIN")
    with pytest.raises(BadInput, match="not a PEM certificate and its unencrypted key"):
        certificate.reload()
    request = {
        "uid": "u",
        "kind": {"kind": "Pod"},
        "operation": "CREATE",
        "object": {"spec": {"containers": 7}},
    }
    try:
        async with aiohttp.ClientSession() as session:
            answer = await (await session.post(url, json={"request": request}, ssl=trust)).json()
            assert (await session.post(url, data="{", ssl=trust)).status == 400
    finally:
        serving.cancel()
        await asyncio.wait([serving])
    assert answer["response"] == {
        "uid": "u",
        "allowed": True,
        "warnings": ["Berth's webhook could not read this pod, and left it as it is."],
    }
