"""Temporal Cloud's kind of settings, against the test server behind TLS on loopback."""

import asyncio
import ssl
from contextlib import suppress

import trustme


async def relay(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


async def test_commands_connect_with_a_client_certificate_and_an_api_key(env, bare):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(bare.folder / "ca.pem")
    certificate = authority.issue_cert("client.test")
    certificate.cert_chain_pems[0].write_to_path(bare.folder / "client.pem")
    certificate.private_key_pem.write_to_path(bare.folder / "client.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    authority.configure_trust(context)
    authority.issue_cert("temporal.test").configure_cert(context)

    async def forward(reader, writer):
        answers, requests = await asyncio.open_connection(*env.server.address.split(":"))
        await asyncio.gather(relay(reader, requests), relay(answers, writer))

    async with await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context) as front:
        settings = {
            "TEMPORAL_ADDRESS": f"127.0.0.1:{front.sockets[0].getsockname()[1]}",
            "TEMPORAL_API_KEY": "the-api-key",
            "TEMPORAL_TLS_SERVER_NAME": "temporal.test",
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": "ca.pem",
        }
        refused = await bare("list", **settings)
        settings["TEMPORAL_TLS_CLIENT_CERT_PATH"] = "client.pem"
        settings["TEMPORAL_TLS_CLIENT_KEY_PATH"] = "client.key"
        listing = await bare("list", "--json", "--task-queue", "unused", **settings)
    refused.assert_one_line(6, "TLS")
    assert "the-api-key" not in refused.err
    assert (listing.code, listing.json) == (0, [])
