"""Webhooks and mail, against servers on loopback."""

import pytest
from aiosmtpd.smtp import AuthResult

from postline.adapters.contract import SettingsError, Unavailable
from tests.adapters.messaging import adapter, alerts, connected, in_uvloop, notes, tls
from tests.servers.receivers import mail_server, server_context, web_server

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")


async def send(sink, folder, records):
    async with connected(sink, folder):
        await sink.send("alerts", records)


@in_uvloop
async def test_a_webhook_is_tried_again_with_its_key_and_follows_no_redirect(tmp_path):
    with web_server(204, 500, 307) as web:
        output = {"url": f"http://me:pw@127.0.0.1:{web.port}/s3cret?k=v", "headers": {"X-Team": "desk"}}
        sink = adapter("webhook", outputs={"alerts": output}).sink
        for words in ("answered 500.$", "307. Redirects are not followed"):
            with pytest.raises(Unavailable, match=words) as caught:
                await send(sink, tmp_path, alerts(7, 8))
            assert "s3cret" not in str(caught.value)
        async with connected(sink, tmp_path):
            assert len(web.taken) == 4  # It is not up until it has delivered.
            await sink.send("alerts", alerts(7, 8))
    paths, headers, bodies = zip(*web.taken, strict=True)
    assert set(paths) == {"/s3cret?k=v"}
    assert [(body["id"], body["_sequence"]) for body in bodies] == [(7, 1), (8, 2), (8, 2), (8, 2)]
    first, *again = (each["Idempotency-Key"] for each in headers)
    assert len(set(again)) == 1 and first not in again
    assert (headers[0]["Authorization"], headers[0]["X-Team"]) == ("Basic bWU6cHc=", "desk")
    assert headers[0]["Content-Type"] == "application/json"


@in_uvloop
async def test_a_webhook_checks_the_certificate_and_sends_arrays(tmp_path, certificates):
    with web_server(certificates=certificates) as web:
        output = {"url": f"https://localhost:{web.port}/", "token": "t0ken", "records_max": 2}
        with pytest.raises(Unavailable, match="certificate verify failed"):
            await send(adapter("webhook", outputs={"alerts": output}).sink, tmp_path, alerts(1))
        sink = adapter("webhook", outputs={"alerts": output | {"tls": tls(certificates, "ca")}}).sink
        await send(sink, tmp_path, alerts(1, 2, 3, note="a\nb"))
    assert [[each["note"] for each in body] for _, _, body in web.taken] == [["a\nb", "a\nb"], ["a\nb"]]
    assert web.taken[0][1]["Authorization"] == "Bearer t0ken"


def mail(port, outputs, scheme="smtp", **settings):
    return adapter("smtp", url=f"{scheme}://localhost:{port}", outputs=outputs, **{"from": "p@example.com"} | settings)


@pytest.mark.parametrize("note", ["a\r\nBcc: x@example.com\r\n\r\n.", "=?utf-8?b?aGk=?=", "Zoë {id}", "x" * 3000])
@in_uvloop
async def test_text_stays_text_in_mail(tmp_path, note):
    with mail_server() as box:
        sink = mail(box.port, {"alerts": {"to": "a@example.com, b@example.com", "subject": "{ID}: {note}"}}).sink
        await send(sink, tmp_path, alerts(1, 2, note=note))
    (message,), shown = box.taken, note.replace("\r\n", "  ")
    assert message["Subject"].split() == f"{f'1: {shown}'[:200]} (and 1 more)".split()
    assert (message["To"], message["Bcc"]) == ("a@example.com, b@example.com", None)
    assert message.get_content() == f"id: 1\nnote: {shown}\n_sequence: 1\n\nid: 2\nnote: {shown}\n_sequence: 2\n"


@in_uvloop
async def test_mail_is_sent_again_only_for_a_refusal_that_may_pass(tmp_path, caplog):
    with mail_server() as box:
        sink = mail(box.port, {"notes": {"to": ["a@example.com", "b@example.com"], "subject": "{note}"}}).sink
        box.refusals["b@example.com"] = "450 Later"
        with pytest.raises(Unavailable, match="450"):
            async with connected(sink, tmp_path):
                await sink.publish({"notes": 1}, [notes({"low": 1})])
        box.refusals["b@example.com"] = "550 Nobody"
        async with connected(sink, tmp_path):
            await sink.publish({"notes": 1}, [notes({"low": 1})])
            await sink.probe()
            await sink.publish({"notes": 2}, [notes({}, deleted=["low"])])
    assert [each["Subject"] for each in box.taken] == ["low", "low", "Cleared: low"]
    assert box.taken[0]["Message-ID"] == box.taken[1]["Message-ID"] != box.taken[2]["Message-ID"]
    assert "550 Nobody" in caplog.text


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
@in_uvloop
async def test_mail_takes_tls_and_a_password(tmp_path, certificates, scheme):
    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login == (b"me", b"right"), handled=False)

    secure = {"tls_context" if scheme == "smtp" else "ssl_context": server_context(certificates)}
    with mail_server(authenticator=check, auth_required=True, auth_require_tls=scheme == "smtp", **secure) as box:

        async def attempt(**settings):
            sink = mail(box.port, {"alerts": {"to": "a@example.com"}}, scheme, username="me", **settings).sink
            await send(sink, tmp_path, alerts(1))

        with pytest.raises(Unavailable, match="535"):
            await attempt(password="wrong", tls=tls(certificates, "ca"))
        with pytest.raises(Unavailable, match="certificate verify failed"):
            await attempt(password="right", tls={})
        await attempt(password="right", tls=tls(certificates, "ca"))
    assert len(box.taken) == 1


@in_uvloop
async def test_mail_is_not_sent_in_the_clear_to_a_server_without_starttls(tmp_path):
    with mail_server() as box, pytest.raises(Unavailable, match="STARTTLS"):
        await send(mail(box.port, {"alerts": {"to": "a@example.com"}}, starttls=True).sink, tmp_path, alerts(1))
    assert box.taken == []


@pytest.mark.parametrize(
    ("kind", "output", "words"),
    [
        ("webhook", {"url": "ftp://localhost"}, "must be http://"),
        ("webhook", {"url": "http://localhost", "tls": {}}, "must start with https"),
        ("webhook", {"url": "http://localhost", "headers": {"A": "b\r\nC: d"}}, "one line"),
        ("webhook", {"url": "http://localhost", "headers": {"Idempotency-Key": "1"}}, "already set"),
        ("smtp", {"to": "a@example.com\nBcc: b@example.com"}, "name@example.com"),
        ("smtp", {"to": []}, "name@example.com"),
        ("smtp", {"to": "a@example.com", "subject": "{nite}"}, "Did you mean note"),
    ],
)
def test_faulty_settings(kind, output, words):
    with pytest.raises(SettingsError, match=words) as caught:
        mail(1, {"alerts": output}) if kind == "smtp" else adapter(kind, outputs={"alerts": output})
    assert caught.value.path[:2] == ("outputs", "alerts")
