"""Cloud Storage on loopback, for google-cloud-storage and for TensorFlow's own client.

TensorFlow's client knows only Google's host names. It is sent here as its HTTPS proxy, where the
tunnel ends in this same server under a throwaway certificate. Nothing is forwarded.
"""

import base64
import datetime
import gzip
import itertools
import json
import re
import ssl
from dataclasses import dataclass, field

import google_crc32c
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.server import Handler, LoopbackServer

NAME = "corpus"
PAGE_SIZE = 7
NOT_FOUND = 404, {"error": {"code": 404, "message": "Not Found"}}


def now():
    return datetime.datetime.now(datetime.UTC)


@dataclass
class Object:
    data: bytes
    generation: int
    extra: dict
    updated: datetime.datetime = field(default_factory=now)


class TunnelHandler(Handler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.request = self.server.tls.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False


class BucketServer(LoopbackServer):
    handler = TunnelHandler

    def __init__(self, folder, name=NAME):
        super().__init__()
        self.name, self.root = name, f"gs://{name}"
        self.objects, self.uploads = {}, {}
        self.page_size, self.payer = PAGE_SIZE, None
        self.generations = itertools.count(1)
        self.certificate = folder / "certificate.pem"
        self.certificate.write_bytes(throwaway_certificate())
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificate)

    def tensorflow_environment(self):
        return {
            "https_proxy": self.url,
            "no_proxy": "localhost,127.0.0.1",
            "CURL_CA_BUNDLE": str(self.certificate),
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "anonymous",
        }

    def put(self, name, data, **extra):
        self.objects[name] = Object(data, next(self.generations), extra)
        return f"{self.root}/{name}"

    def files(self, prefix):
        names = sorted(name for name in self.objects if name.startswith(prefix))
        return {name.removeprefix(prefix): self.objects[name].data for name in names}

    def describe(self, name):
        item = self.objects[name]
        return {
            "name": name,
            "bucket": self.name,
            "size": str(len(item.data)),
            "generation": str(item.generation),
            "updated": item.updated.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "crc32c": base64.b64encode(google_crc32c.value(item.data).to_bytes(4)).decode(),
            **item.extra,
        }

    def answer(self, request):
        if request.route.startswith("/session/"):
            return self.continue_upload(request)
        api = re.fullmatch(r"(/upload|/download)?/storage/v1/b/([^/]+)(/o)?/?(.*)", request.route)
        _, bucket, objects, name = (
            api.groups() if api else (None, *request.route[1:].partition("/"))
        )
        if bucket != self.name:
            return NOT_FOUND
        if self.payer and request.query.get("userProject") != self.payer:
            message = "Bucket is a requester pays bucket but no user project provided."
            return 400, {"error": {"code": 400, "message": message}}
        if not objects:
            return 200, {"name": self.name, "location": "US-CENTRAL1"}
        if request.command == "POST":
            return self.upload(request)
        if not name:
            return self.listing(request.query)
        item = self.objects.get(name)
        if not item or request.query.get("generation", str(item.generation)) != str(
            item.generation
        ):
            return NOT_FOUND
        if self.precondition_fails(name, request.query):
            return 412, {"error": {"message": "Precondition Failed"}}
        if request.command == "DELETE":
            del self.objects[name]
            return (204,)
        if api and request.query.get("alt") != "media":
            return 200, self.describe(name)
        return self.download(request, name)

    def precondition_fails(self, name, query):
        current = str(self.objects[name].generation) if name in self.objects else "0"
        return query.get("ifGenerationMatch", current) != current

    def download(self, request, name):
        item = self.objects[name]
        headers = {"x-goog-generation": item.generation}
        if item.extra.get("contentEncoding") == "gzip":
            if "gzip" not in request.headers.get("Accept-Encoding", ""):
                return 200, gzip.decompress(item.data), headers  # Unpacked, with no range.
            headers["Content-Encoding"] = "gzip"
        return request.ranged(
            item.data, headers | {"x-goog-hash": f"crc32c={self.describe(name)['crc32c']}"}
        )

    def listing(self, query):
        prefix, entries = query.get("prefix", ""), set()
        for name in filter(lambda name: name.startswith(prefix), self.objects):
            head, slash, _ = name[len(prefix) :].partition("/")
            entries.add(
                (prefix + head + slash, True) if slash and query.get("delimiter") else (name, False)
            )
        rest = sorted(entry for entry in entries if entry[0] > query.get("pageToken", ""))
        page = rest[: self.page_size]
        return 200, {
            "items": [self.describe(name) for name, is_folder in page if not is_folder],
            "prefixes": [name for name, is_folder in page if is_folder],
            **({"nextPageToken": page[-1][0]} if len(rest) > len(page) else {}),
        }

    def upload(self, request):
        if request.query["uploadType"] == "resumable":
            session = f"/session/{next(self.generations)}"
            self.uploads[session] = json.loads(request.body), request.query, bytearray()
            return 200, b"", {"Location": self.url + session}
        boundary = (
            b"--" + re.search(r'boundary="?([^"]+)', request.headers["Content-Type"])[1].encode()
        )
        metadata, data = (
            part.partition(b"\r\n\r\n")[2][:-2] for part in request.body.split(boundary)[1:3]
        )
        return self.store(json.loads(metadata), request.query, data)

    def continue_upload(self, request):
        metadata, query, data = self.uploads[request.route]
        start, total = re.fullmatch(
            r"bytes (\d+|\*)-?\d*/(.+)", request.headers["Content-Range"]
        ).groups()
        if start != "*":
            data[int(start) :] = request.body
        if str(len(data)) == total:
            return self.store(metadata, query, bytes(data))
        return 308, b"", {"Range": f"bytes=0-{len(data) - 1}"}

    def store(self, metadata, query, data):
        if self.precondition_fails(metadata["name"], query):
            return 412, {"error": {"message": "Precondition Failed"}}
        self.put(metadata["name"], data, metadata=metadata.get("metadata"))
        return 200, self.describe(metadata["name"])


def throwaway_certificate():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "loopback")])
    hosts = [x509.DNSName(f"{host}.googleapis.com") for host in ("www", "storage")]
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now() - day, now() + day)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return certificate.public_bytes(pem) + key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, plain
    )
