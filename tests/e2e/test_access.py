"""Bearer tokens and TLS."""

import http.client
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import closing

import numpy as np
import pytest
from harness import DIGITS, QUICK, Connection, Metrics
from networks import check_digits
from onnx_models import Sketch
from wire import encode, infer, infer_path


def status(server, authorization, path="/v2"):
    return server.call("GET", path, None, {"Authorization": authorization}).status


def test_all_but_the_probes_need_a_token(convd, digits, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_bytes("# for the web team\r\n  s3cret-one \r\n\r\ns3cret-two".encode("utf-8-sig"))
    inputs = digits.random_inputs(seed=0)
    body, headers = encode(inputs)
    with convd.serve(DIGITS, *QUICK, "--token-file", tokens) as server:
        for good in ("Bearer s3cret-one", "bearer  s3cret-two"):
            allowed = headers | {"Authorization": good}
            check_digits(digits, inputs, server.call("POST", infer_path("digits"), body, allowed))
        for bad in ("", "Bearer ", "Bearer s3cret-on", "Bearer s3cret-onee", "s3cret-one"):
            assert status(server, bad) == 401, bad
        for path in ("/metrics", "/v2/models/digits", "/v2/models/absent/ready", "/nothing"):
            reply = server.get(path)
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), path
        assert server.call("POST", infer_path("digits"), body, headers).status == 401
        for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/digits/ready"):
            assert server.get(path).status == 200
        convd.run("bench", "digits", "--url", server.url, "--token-file", tokens, "--duration=9ms")

        tokens.write_text("s3cret three\n")
        assert server.reload() == 1
        assert (status(server, "Bearer s3cret-one"), status(server, "")) == (200, 401)
        tokens.write_text("s3cret-four\n")
        assert server.reload() == 0
        assert [status(server, f"Bearer s3cret-{n}") for n in ("one", "four")] == [401, 200]
    assert "s3cret" not in server.log


def test_a_file_without_tokens_does_not_open_the_server_to_all(convd, tmp_path):
    (tmp_path / "tokens").write_text("# none yet\n")
    options = ["--listen", "127.0.0.1:0", "--token-file", tmp_path / "tokens"]
    assert "holds no token" in convd.run("serve", DIGITS, *options, status=1).stderr


def test_listening_beyond_loopback_without_a_token_is_warned_of(convd, digits_server):
    assert "asks for no token" not in digits_server.log
    # A frozen miss ends the start just after the port has opened.
    options = ["--listen", "0.0.0.0:0", "--tuning", "frozen", "--max-batch", 77]
    assert "asks for no token" in convd.run("serve", DIGITS, *options, status=1).stderr


class SecureConnection(http.client.HTTPSConnection, Connection):
    pass


@pytest.fixture
def credentials(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("skipped: openssl is not installed")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    names = "-subj /CN=convd -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
    return certificate, key, ssl.create_default_context(cafile=certificate)


def test_an_unfinished_handshake_leaves_the_server_idle_and_serving(convd, credentials, tmp_path):
    certificate, key, trust = credentials
    g = Sketch()
    y = g.Neg(g.input("N", 3, 400, 401, rows=1))
    options = ["--tls-cert", certificate, "--tls-key", key, "--io-threads", 1, "--max-batch", 1]
    with (
        convd.serve(g.save(tmp_path / "m.onnx", y), *QUICK, *options) as server,
        closing(SecureConnection(server.address, context=trust, timeout=60)) as connection,
        socket.create_connection((connection.host, connection.port)) as slow,
    ):

        def cpu_seconds():
            text = connection.call("GET", "/metrics").body.decode()
            return Metrics(text).total("process_cpu_seconds_total")

        slow.sendall(bytes.fromhex("160301020001"))  # the start of a ClientHello
        before = cpu_seconds()
        time.sleep(1)
        assert cpu_seconds() - before < 0.3
        outputs = infer(connection, "m", g.feeds, parameters={"binary_data_output": True})
        np.testing.assert_array_equal(outputs[y], -g.feeds["x0"])


def test_tls(convd, digits, credentials):
    certificate, key, trust = credentials
    with convd.serve(DIGITS, *QUICK, "--tls-cert", certificate, "--tls-key", key) as server:
        with closing(SecureConnection(server.address, context=trust, timeout=60)) as connection:
            for seed in range(3):
                inputs = digits.random_inputs(seed)
                body = encode(inputs, as_json=["image"])[0] + b" " * 20_000 * seed
                check_digits(digits, inputs, connection.call("POST", infer_path("digits"), body))
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            server.get("/v2")

    start = ["serve", DIGITS, "--listen", "127.0.0.1:0", "--tls-cert", certificate]
    assert "go together" in convd.run(*start, status=2).stderr
    log = convd.run(*start, "--tls-key", certificate, status=1).stderr
    assert f"--tls-key {certificate} holds no PEM block of a PRIVATE KEY" in log
    log = convd.run(*start[:-1], key, "--tls-key", certificate, status=1).stderr
    assert f"--tls-cert {key} holds no PEM block of a CERTIFICATE" in log
