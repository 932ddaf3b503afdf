"""A Hugging Face Hub on loopback, with as much of its API as downloads and small uploads use."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_ROUTE = re.compile(
    r"(?:/api)?/(?:models/)?(?P<repo>(?:datasets/)?[^/]+/[^/]+)"
    r"(?:/(?P<verb>revision|tree|resolve)/(?P<revision>[^/]+)(?:/(?P<file>.*))?)?"
)


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Hub:
    def __init__(self):
        self.url, self.asked, self.refused, self.pages = "", [], set(), {}
        self._revisions, self.created, self.public = {}, [], set()

    def push(self, repo, files, *branches):
        """`repo` is ORG/NAME for a model, and datasets/ORG/NAME for a dataset. Returns the commit."""
        files = {name: data if isinstance(data, bytes) else data.encode() for name, data in files.items()}
        commit = hashlib.sha1(b"".join(name.encode() + data for name, data in sorted(files.items()))).hexdigest()
        self._revisions.setdefault(repo, {}).update(dict.fromkeys((commit, *(branches or ["main"])), (commit, files)))
        return commit

    def files(self, repo):
        return self._revisions[repo]["main"][1]

    def receive(self, path, body):
        if path == "/api/repos/create":
            self.created.append(asked := json.loads(body))
            if asked["organization"] in self.refused:
                return 403, {}, b"{}"
            repo = "datasets/" * (asked.get("type") == "dataset") + f"{asked['organization']}/{asked['name']}"
            self._revisions.get(repo) or self.push(repo, {})
            return 200, {}, json.dumps({"url": f"{self.url}/{repo}"}).encode()
        if "/preupload/" in path:
            modes = [each | {"uploadMode": "regular", "shouldIgnore": False} for each in json.loads(body)["files"]]
            return 200, {}, json.dumps({"files": modes}).encode()
        if "/commit/" not in path:
            return 200, {}, b"{}"
        files = dict(self.files(repo := path.partition("/commit/")[0].removeprefix("/api/").removeprefix("models/")))
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        commit = self.push(repo, files)
        return 200, {}, json.dumps({"commitUrl": f"{self.url}/{repo}/commit/{commit}", "commitOid": commit}).encode()

    def answer(self, path):
        self.asked.append(path)
        if path in self.pages:
            return 200, {}, self.pages[path]
        route = _ROUTE.fullmatch(path)
        if not route or route["repo"] not in self._revisions:
            return 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        if not (found := self._revisions[route["repo"]].get(unquote(route["revision"] or "main"))):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b"{}"
        (commit, files), file = found, unquote(route["file"] or "")
        oid = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if route["verb"] == "resolve":
            if file in self.refused:
                return 403, {}, b"{}"
            if file not in files:
                return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b"{}"
            return 200, {"X-Repo-Commit": commit, "ETag": f'"{oid[file]}"'}, files[file]
        if route["verb"] == "tree":
            names = [name for name in files if name.startswith(file)]
            listing = [{"type": "file", "path": name, "size": len(files[name]), "oid": oid[name]} for name in names]
            return 200, {}, json.dumps(listing).encode()
        about = {
            "id": route["repo"].removeprefix("datasets/"),
            "sha": commit,
            "private": route["repo"] not in self.public,
        }
        return 200, {}, json.dumps(about | {"siblings": [{"rfilename": name} for name in files]}).encode()


@contextmanager
def serve_hub():
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(*hub.answer(urlsplit(self.path).path))

        def do_POST(self):
            self.reply(*hub.receive(urlsplit(self.path).path, self.rfile.read(int(self.headers["Content-Length"]))))

        def reply(self, status, headers, body):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command != "HEAD" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        server.shutdown()
