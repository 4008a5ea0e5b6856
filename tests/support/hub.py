"""The Hugging Face Hub on loopback: repositories, LFS uploads, commits, and data sets to read."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field

from huggingface_hub import constants

from support.server import LoopbackServer

COMMIT = "c" * 40
NO_REPO = 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}
NO_FILE = 404, {"error": "Entry not found"}, {"X-Error-Code": "EntryNotFound"}


@dataclass
class Repo:
    private: bool = True
    writable: bool = True
    files: dict = field(default_factory=dict)
    commits: list = field(default_factory=list)  # (message, files)
    card: dict = field(default_factory=dict)
    commit: str = COMMIT
    modified: str = "2020-01-01T00:00:00.000Z"


class HubServer(LoopbackServer):
    token = "hf_CanaryTokenThatMustNotLeak"

    def __init__(self):
        super().__init__()
        self.repos, self.blobs = {}, {}

    def serve_this_process(self, monkeypatch, cache):
        """The client has read its endpoint already, when it was imported."""
        template = self.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))

    def answer(self, request):
        route = request.route
        if route.startswith("/blob/"):
            self.blobs[hashlib.sha256(request.body).hexdigest()] = request.body
            return (200,)
        if route == "/api/validate-yaml":
            return 200, {}
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return 401, {"error": f"Invalid token {request.headers.get('Authorization')}"}
        if route == "/api/repos/create":
            return self.create(json.loads(request.body))
        # The oldest models have no owner in their names.
        found = re.fullmatch(r"/([^/]+)(/resolve/.*)", route) or re.fullmatch(
            r"(?:/api/models|/api/datasets|/datasets)?/([^/]+/[^/.]+)(.*)", route
        )
        if not found or found[1] not in self.repos:
            return NO_REPO
        name, rest = found.groups()
        repo = self.repos[name]
        if request.command == "POST" or rest.startswith("/auth-check"):
            return (
                self.write(request, name, rest) if repo.writable else (403, {"error": "Forbidden"})
            )
        if rest.startswith("/tree/"):
            entries = repo.files.items()
            return 200, [
                {"type": "file", "path": p, "size": len(d), "oid": "0"} for p, d in entries
            ]
        if rest.startswith((f"/resolve/{COMMIT}/", "/resolve/main/")):
            if (data := repo.files.get(rest.split("/", 3)[3])) is None:
                return NO_FILE
            headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"', "X-Repo-Commit": repo.commit}
            return request.ranged(data, headers)
        return 200, {
            "id": name,
            "sha": COMMIT,
            "private": repo.private,
            "cardData": repo.card,
            "lastModified": repo.modified,
            "siblings": [{"rfilename": path} for path in repo.files],
        }

    def create(self, asked):
        name = f"{asked.get('organization') or 'owner'}/{asked['name']}"
        status = 409 if name in self.repos else 200
        private = bool(asked.get("private")) or asked.get("visibility") == "private"
        self.repos.setdefault(name, Repo(private))
        return status, {"url": f"{self.url}/{name}"}

    def write(self, request, name, rest):
        if rest.startswith("/preupload/"):
            paths = [file["path"] for file in json.loads(request.body)["files"]]
            modes = {p: "lfs" if p.endswith(".safetensors") else "regular" for p in paths}
            return 200, {
                "files": [
                    {"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()
                ]
            }
        if rest.endswith("/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{self.url}/blob/new"}}}
            return 200, {"objects": [item | upload for item in json.loads(request.body)["objects"]]}
        if rest.startswith("/commit/"):
            header, *lines = (json.loads(line)["value"] for line in request.body.splitlines())
            for line in [line for line in lines if line.keys() == {"path"}]:
                del self.repos[name].files[line["path"]]
                lines.remove(line)
            files = {
                line["path"]: self.blobs[line["oid"]]
                if "oid" in line
                else base64.b64decode(line["content"])
                for line in lines
            }
            self.repos[name].files |= files
            self.repos[name].commits.append((header["summary"], files))
            return 200, {"commitUrl": f"{self.url}/{name}/commit/{COMMIT}", "commitOid": COMMIT}
        return 200, {}
