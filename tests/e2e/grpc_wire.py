"""gRPC frame by frame, for what a client library would never do."""

import socket
import struct
from collections import defaultdict
from urllib.parse import unquote

import h2.connection
import h2.events
import numpy as np
from harness import PATIENCE_S
from tritonclient.grpc import service_pb2 as pb
from wire import DATATYPES, NUMPY_TYPES

SERVICE = "/inference.GRPCInferenceService/"


def tensors(inputs):
    return [
        {"name": n, "datatype": DATATYPES[x.dtype.name], "shape": x.shape}
        for n, x in inputs.items()
    ]


def fields(**values):
    """Some fields of a ModelInferRequest. Joining several gives the message in that order."""
    return pb.ModelInferRequest(**values).SerializeToString()


def request(model, inputs, **more):
    raw = [x.tobytes() for x in inputs.values()]
    return fields(model_name=model, inputs=tensors(inputs), raw_input_contents=raw, **more)


def framed(message, flag=0):
    return struct.pack(">BI", flag, len(message)) + message


def arrays(response):
    return {
        output.name: np.frombuffer(raw, NUMPY_TYPES[output.datatype]).reshape(output.shape)
        for output, raw in zip(response.outputs, response.raw_output_contents, strict=True)
    }


class Answer:
    def __init__(self):
        self.headers, self.data, self.ended, self.reset = {}, bytearray(), False, None

    @property
    def status(self):
        return int(self.headers["grpc-status"])

    @property
    def message(self):
        return unquote(self.headers.get("grpc-message", ""), errors="strict")

    def messages(self, kind):
        """Those that have arrived whole."""
        found, at = [], 0
        while (end := at + 5 + int.from_bytes(self.data[at + 1 : at + 5], "big")) <= len(self.data):
            found.append(kind.FromString(bytes(self.data[at + 5 : end])))
            at = end
        return found

    def outputs(self):
        assert self.status == 0, self.message
        (response,) = self.messages(pb.ModelInferResponse)
        return arrays(response)


class Http2(h2.connection.H2Connection):
    def _receive_goaway_frame(self, frame):
        """h2 would close at once, but the streams that a GOAWAY names go on."""
        event = h2.events.ConnectionTerminated()
        event.error_code, event.last_stream_id = frame.error_code, frame.last_stream_id
        return [], [event]


class Peer:
    """One connection. With reads=False, it never opens its flow-control windows again."""

    def __init__(self, server, reads=True):
        host, port = server.grpc_address.split(":")
        self.socket = socket.create_connection((host, int(port)), PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.http2, self.reads = Http2(), reads
        self.answers = defaultdict(Answer)
        self.goaways, self.closed, self.pings = [], False, 0
        self.http2.initiate_connection()
        self.sync()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def flush(self):
        self.socket.sendall(self.http2.data_to_send())

    def _note(self, event):
        answer = self.answers[getattr(event, "stream_id", 0)]
        if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
            answer.headers |= {name.decode(): value.decode() for name, value in event.headers}
        elif isinstance(event, h2.events.DataReceived):
            answer.data += event.data
            if self.reads:
                self.http2.acknowledge_received_data(len(event.data), event.stream_id)
        elif isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
            answer.ended, answer.reset = True, getattr(event, "error_code", None)
        elif isinstance(event, h2.events.ConnectionTerminated):
            self.goaways.append(event.last_stream_id)
        self.pings += isinstance(event, h2.events.PingAckReceived)

    def until(self, condition):
        self.flush()
        while not condition():
            assert not self.closed, "the server closed the connection"
            data = self.socket.recv(1 << 20)
            self.closed = not data
            for event in self.http2.receive_data(data):
                self._note(event)
            if not self.closed:
                self.flush()

    def sync(self):
        """Waits until the server has read all that was sent."""
        before = self.pings
        self.http2.ping(bytes(8))
        self.until(lambda: self.pings > before)

    def open(self, method="ModelInfer", headers=None):
        stream = self.http2.get_next_available_stream_id()
        path = method if method.startswith("/") else SERVICE + method
        usual = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        usual |= {"content-type": "application/grpc", "te": "trailers"}
        self.http2.send_headers(stream, list((usual | (headers or {})).items()))
        return stream

    def send(self, stream, data, end=True, piece=1 << 20):
        """Stops early if the server ends the stream."""
        answer, at = self.answers[stream], 0
        while at < len(data):
            self.until(lambda: answer.ended or self.http2.local_flow_control_window(stream) > 0)
            if answer.ended:
                return stream
            count = min(piece, self.http2.local_flow_control_window(stream))
            self.http2.send_data(stream, data[at : at + count])
            at += count
        if end and not answer.ended:
            self.http2.end_stream(stream)
        self.flush()
        return stream

    def wait(self, stream):
        self.until(lambda: self.answers[stream].ended)
        return self.answers[stream]

    def start(self, message, **opening):
        return self.send(self.open(**opening), framed(message))

    def call(self, message, **opening):
        return self.wait(self.start(message, **opening))
