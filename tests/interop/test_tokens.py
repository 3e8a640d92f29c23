"""Tokens made and read by PyJWT and by OpenSSL, through `cryptography`."""

import base64
import hashlib
import os
import re
import runpy
import urllib.request
from pathlib import Path

import jwt
import pytest
from conftest import BINARY, HERE, free_port, run
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding


def gate_for(lab, tokens, kind):
    port = free_port()
    lab.nginx(port, "location / { return 200 $http_tidegate_class; }")
    terms = f"{{accept: {kind}, up_to: interactive}}"
    route = f"{{name: all, match: {{}}, class: bulk, tokens: {terms}}}"
    return lab.gate(port, policy=f"tokens: {tokens}\nroutes: [{route}]")


def classes(gate, headers, count):
    request = urllib.request.Request(gate.url, headers=headers)
    return [urllib.request.urlopen(request).read().decode() for _ in range(count)]


def tidegate(lab, *arguments, **options):
    return run(BINARY, *arguments, cwd=lab.folder, text=True, **options).strip()


@pytest.fixture
def public(lab):
    tidegate(lab, "key", "generate", "--out", "token.pem")
    return lab.folder.joinpath("token.pub.pem").read_text()


def test_the_manuals_pyjwt_example_mints_a_token_that_the_gate_honours(lab, public, monkeypatch):
    gate = gate_for(lab, f"{{keys: [{public.splitlines()[1]}]}}", "signed")
    page = HERE.parents[1].joinpath("docs/tokens.md").read_text()
    monkeypatch.chdir(lab.folder)
    Path("mint.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    example = runpy.run_path("mint.py")
    seen = classes(gate, {"Tidegate-Token": example["token"]}, 11)
    assert seen == ["interactive"] * 10 + ["bulk"]


def test_pyjwt_verifies_what_token_issue_signs(lab, public):
    flags = "--key token.pem --service shop --class bulk --units 3 --ttl 90s"
    token = tidegate(lab, "token", "issue", *flags.split())
    claims = jwt.decode(token, public, algorithms=["EdDSA"], audience="shop")
    assert (claims["class"], claims["units"], claims["exp"] - claims["iat"]) == ("bulk", 3, 90)


def test_blind_tokens_agree_with_openssl_and_the_issuer_sees_no_part_of_one(lab):
    key = tidegate(lab, "token", "issuer-key", "--out", "issuer.pem")
    issuer = serialization.load_pem_private_key((lab.folder / "issuer.pem").read_bytes(), None)
    times = ["2020-01-01T00:00:00Z", "2120-01-01T00:00:00Z"]
    epoch = f"{{class: interactive, from: {times[0]}, until: {times[1]}, key: {key}}}"
    gate = gate_for(lab, f"{{blind: {{issuer: a.example, epochs: [{epoch}]}}}}", "blind")
    pss = padding.PSS(padding.MGF1(hashes.SHA384()), salt_length=48), hashes.SHA384()

    # The challenge, as the manual describes it.
    context = hashlib.sha256(f"tidegate shop interactive {times[0]} {times[1]}".encode()).digest()
    challenge = b"\0\2\0\x09a.example\x20" + context + b"\0\0"
    ids = [hashlib.sha256(part).digest() for part in (challenge, base64.urlsafe_b64decode(key))]
    signed = b"\0\2" + os.urandom(32) + b"".join(ids)
    theirs = base64.urlsafe_b64encode(signed + issuer.sign(signed, *pss)).decode()
    headers = {"Authorization": f'PrivateToken token="{theirs}"'}
    assert classes(gate, headers, 2) == ["interactive", "bulk"]

    challenge = tidegate(lab, "token", "challenge", "policy.yaml", "--class", "interactive")
    request = tidegate(lab, "token", "blind", "--challenge", challenge, "--secrets", "secrets")
    response = tidegate(lab, "token", "sign", "--key", "issuer.pem", input=request)
    ours = tidegate(lab, "token", "finalise", "--secrets", "secrets", input=response)
    token = base64.urlsafe_b64decode(ours.split('"')[1])
    issuer.public_key().verify(token[98:], token[:98], *pss)
    seen = base64.urlsafe_b64decode(request) + base64.urlsafe_b64decode(response)
    assert not any(token[at : at + 8] in seen for at in range(len(token) - 8))
