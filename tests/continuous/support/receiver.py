"""A strict OTLP and Pyroscope receiver on loopback, which misbehaves as it is told to.

It prints its port, then a line of JSON for each request. A line of input says how to treat
requests from then on: `accept`, `stall`, `hang-up`, `partial`, `vanish`, or an HTTP status.
"""

import argparse
import collections
import gzip
import http.server
import json
import re
import socket
import ssl
import sys
import threading
import uuid

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2 as otlp

FIELD = descriptor_pb2.FieldDescriptorProto
# Each field as name, number and type; a type in a list is repeated.
MESSAGES = {
    "PushRequest": [("series", 1, ["Series"])],
    "Series": [("labels", 1, ["Pair"]), ("samples", 2, ["RawSample"])],
    "Pair": [("name", 1, FIELD.TYPE_STRING), ("value", 2, FIELD.TYPE_STRING)],
    "RawSample": [("raw_profile", 1, FIELD.TYPE_BYTES), ("id", 2, FIELD.TYPE_STRING)],
    "Profile": [
        ("samples", 2, ["Sample"]),
        ("locations", 4, ["Location"]),
        ("functions", 5, ["Function"]),
        ("strings", 6, [FIELD.TYPE_STRING]),
        ("time_nanos", 9, FIELD.TYPE_INT64),
    ],
    "Sample": [
        ("locations", 1, [FIELD.TYPE_UINT64]),
        ("values", 2, [FIELD.TYPE_INT64]),
        ("labels", 3, [FIELD.TYPE_BYTES]),
    ],
    "Location": [("id", 1, FIELD.TYPE_UINT64), ("lines", 4, ["Line"])],
    "Line": [("function", 1, FIELD.TYPE_UINT64)],
    "Function": [("id", 1, FIELD.TYPE_UINT64), ("name", 2, FIELD.TYPE_INT64)],
}


def message_classes():
    file = descriptor_pb2.FileDescriptorProto(name="push.proto", syntax="proto3")
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in fields:
            field = message.field.add(name=name, number=number, label=FIELD.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, kind = FIELD.LABEL_REPEATED, kind[0]
            if isinstance(kind, str):
                field.type, field.type_name = FIELD.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kind
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


CLASSES = message_classes()


def plain(value):
    return getattr(value, value.WhichOneof("value"))


def read_otlp(body):
    request = otlp.ExportProfilesServiceRequest.FromString(body)
    tables = request.dictionary
    strings = tables.string_table
    for field in tables.DESCRIPTOR.fields:
        zero = getattr(tables, field.name)[0]
        assert zero == type(zero)(), f"entry 0 of {field.name} is not the zero value"
    known = otlp.ExportProfilesServiceRequest.FromString(body)
    known.DiscardUnknownFields()
    assert known.ByteSize() == request.ByteSize(), "a field is not in the protocol"

    def attributes(indices):
        chosen = (tables.attribute_table[index] for index in indices)
        return {strings[it.key_strindex]: plain(it.value) for it in chosen}

    for resource in request.resource_profiles:
        for profile in (it for scope in resource.scope_profiles for it in scope.profiles):
            assert len(profile.profile_id) == 16 and any(profile.profile_id)
            stacks, frame_types = collections.Counter(), set()
            for sample in profile.samples:
                assert attributes(sample.attribute_indices).keys() == {"thread.id", "thread.name"}
                names = []
                for index in reversed(tables.stack_table[sample.stack_index].location_indices):
                    location = tables.location_table[index]
                    function = tables.function_table[location.lines[0].function_index]
                    names.append(strings[function.name_strindex])
                    frame_types.update(attributes(location.attribute_indices).values())
                stacks[";".join(names)] += sum(sample.values)
            kind = profile.sample_type
            yield {
                "id": profile.profile_id.hex(),
                "labels": {it.key: plain(it.value) for it in resource.resource.attributes},
                "type": f"{strings[kind.type_strindex]}/{strings[kind.unit_strindex]}",
                "period": profile.period,
                "start": profile.time_unix_nano,
                "frame_types": sorted(frame_types),
                "stacks": stacks,
            }


def read_pyroscope(body):
    for series in CLASSES["PushRequest"].FromString(body).series:
        labels = {pair.name: pair.value for pair in series.labels}
        assert {"__name__", "service_name"} <= labels.keys(), "a required label is missing"
        assert len(series.labels) == len(labels) <= 30, "too many labels, or one twice"
        for name, value in labels.items():
            assert re.fullmatch(r"[a-zA-Z_]\w*", name) and 0 < len(value) <= 2048, name
        for raw in series.samples:
            unpacked = gzip.decompress(raw.raw_profile)
            profile = CLASSES["Profile"].FromString(unpacked)
            assert len(unpacked) <= 4 << 20 and len(profile.samples) <= 16_000, "too large"
            functions = {it.id: profile.strings[it.name] for it in profile.functions}
            names = {it.id: functions[it.lines[0].function] for it in profile.locations}
            stacks = collections.Counter()
            for sample in profile.samples:
                assert len(sample.locations) <= 1000, "too deep"
                assert not sample.labels, "each value of a sample's label would be a series"
                stacks[";".join(names[it] for it in reversed(sample.locations))] += sample.values[0]
            yield {
                "id": str(uuid.UUID(raw.id)),
                "labels": labels,
                "start": profile.time_nanos,
                "stacks": stacks,
            }


PROTOCOLS = {
    ("/v1development/profiles", "application/x-protobuf"): read_otlp,
    ("/push.v1.PusherService/Push", "application/proto"): read_pyroscope,
}
PRINTING = threading.Lock()


def report(**event):
    with PRINTING:
        print(json.dumps(event), flush=True)


class Handler(http.server.BaseHTTPRequestHandler):
    behaviour = "accept"
    size_limit = None

    def do_POST(self):
        behaviour = self.behaviour
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        if behaviour == "accept" and len(body) > self.size_limit:
            behaviour = "413"
        profiles = []
        try:
            if behaviour == "accept":
                profiles = list(PROTOCOLS[self.path, headers["content-type"]](body))
        except Exception as error:  # noqa: BLE001 - whatever it is, the test must hear of it
            report(message="invalid", error=repr(error))
            return self.answer(400)
        report(message=behaviour, headers=headers, size=len(body), profiles=profiles)
        if behaviour == "accept":
            self.answer(200)
        elif behaviour == "partial":
            partial = {"rejected_profiles": 1, "error_message": "over quota"}
            response = otlp.ExportProfilesServiceResponse(partial_success=partial)
            self.answer(200, response.SerializeToString())
        elif behaviour == "stall":
            self.rfile.read()
        elif behaviour.isdigit():
            self.answer(int(behaviour), f"not with {headers.get('authorization')}".encode())
        return None

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def mutual_tls(folder):
    """Makes an authority, and leaves what a client needs in the folder."""
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path(f"{folder}/ca.pem")
    client = authority.issue_cert("agent.test")
    client.cert_chain_pems[0].write_to_path(f"{folder}/client.pem")
    client.private_key_pem.write_to_path(f"{folder}/client.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def listen(address, tls):
    server = http.server.ThreadingHTTPServer(address, Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size-limit", type=int, default=4 << 20)
    parser.add_argument("--tls", metavar="FOLDER", type=mutual_tls)
    options = parser.parse_args()
    Handler.size_limit = options.size_limit
    # This socket keeps the port while the server has vanished.
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    server = listen(holder.getsockname(), options.tls)
    report(message="listening", port=holder.getsockname()[1])
    for line in sys.stdin:
        Handler.behaviour = line.strip()
        if Handler.behaviour == "vanish":
            server.shutdown()
            server = server.server_close()
        elif server is None:
            server = listen(holder.getsockname(), options.tls)
        report(message="told")


main()
