"""Cloud Storage on loopback: a real emulator, behind a proxy that adds what the emulator lacks.

The proxy pages listings, honours ifGenerationMatch=0, denies permissions and injects failures.
"""

import http.client
import json
import re
import threading
from urllib.parse import quote

from gcp_storage_emulator.server import create_server

from tests.cloud.loopback import Request, Service, build_error_reply, reply

BUCKET = "bucket"
_OWN_HEADERS = {"content-length", "connection", "transfer-encoding", "server", "date", "host"}


class Storage(Service):
    def __init__(self):
        super().__init__()
        self.page_size = 2
        self.account = None
        """Whom denials are addressed to; None for an anonymous caller."""
        self.denied = set()
        self._failures = []
        self.lock = threading.Lock()
        self._emulator = create_server("127.0.0.1", 0, in_memory=True, default_bucket=BUCKET)

    def __enter__(self):
        self._emulator.start()
        self._port = self._emulator._api._httpd.server_port
        return super().__enter__()

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self._emulator.stop()

    def put(self, name, content):
        """Stores an object past the proxy, and returns its address."""
        body = content.encode() if isinstance(content, str) else content
        target = f"/upload/storage/v1/b/{BUCKET}/o?uploadType=media&name={quote(name, safe='')}"
        status, _, _ = self._forward_request(
            Request("POST", target, {"Content-Type": "text/plain"}, body)
        )
        assert status == 200
        return f"gs://{BUCKET}/{name}"

    def list_names(self):
        _, _, listing = self._forward_request(Request("GET", f"/storage/v1/b/{BUCKET}/o", {}, b""))
        return sorted(item["name"] for item in json.loads(listing)["items"])

    def fail(self, permission, times, status=503, after_doing_it=False):
        """The next requests of this kind fail; `after_doing_it` loses only the answer."""
        self._failures += [(permission, status, after_doing_it)] * times

    def list_downloads(self):
        return [request for request in self.requests if request.query.get("alt") == "media"]

    def handle_request(self, request):
        with self.lock:
            permission = _get_permission(request)
            if permission in self.denied:
                return self._deny_permission(permission)
            if planned := next((f for f in self._failures if f[0] == permission), None):
                self._failures.remove(planned)
                if planned[2]:
                    self._forward_request(request)
                return build_error_reply(
                    planned[1], "We encountered an internal error. Please try again."
                )
            if (
                request.query.get("ifGenerationMatch") == "0"
                and _get_uploaded_name(request) in self.list_names()
            ):
                message = "At least one of the pre-conditions you specified did not hold."
                return build_error_reply(412, message, "conditionNotMet")
            status, headers, body = self._forward_request(request)
            if permission == "storage.objects.list" and status == 200:
                return reply(self._paginate_listing(json.loads(body), request.query))
            return status, headers, body

    def _deny_permission(self, permission):
        message = (
            f"{self.account or 'Anonymous caller'} does not have {permission} access to the Google "
            f"Cloud Storage object. Permission '{permission}' denied on resource (or it may not "
            "exist)."
        )
        return build_error_reply(403 if self.account else 401, message, "forbidden")

    def _paginate_listing(self, listing, query):
        entries = [(item["name"], item) for item in listing.get("items", [])]
        entries += [(prefix, None) for prefix in set(listing.get("prefixes", []))]
        start, end = query.get("startOffset", ""), query.get("endOffset", "\uffff")
        after = query.get("pageToken", "")
        entries = sorted(
            (entry for entry in entries if start <= entry[0] < end and entry[0] > after),
            key=lambda entry: entry[0],
        )
        size = min(self.page_size, int(query.get("maxResults", self.page_size)))
        page = {
            "kind": "storage#objects",
            "items": [item for _, item in entries[:size] if item],
            "prefixes": [name for name, item in entries[:size] if not item],
        }
        return page | ({"nextPageToken": entries[size - 1][0]} if len(entries) > size else {})

    def _forward_request(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)
        sent = {k: v for k, v in request.headers.items() if k.lower() not in _OWN_HEADERS}
        body = request.body
        if request.query.get("uploadType") == "multipart":
            # gcsfs puts a bare LF before the last boundary, so the emulator would strip a file's
            # final CR as part of that line break.
            body = re.sub(rb"\n(--[0-9a-f]{32}--)\Z", rb"\r\n\1", body)
        connection.request(request.method, request.target, body, sent)
        with connection.getresponse() as response:
            headers = {
                name: re.sub(r"^http://[^/]+", self.url, value)
                for name, value in response.getheaders()
                if name.lower() not in _OWN_HEADERS
            }
            body = response.read()
        connection.close()
        return response.status, headers, body


def _get_permission(request):
    if request.path.startswith("/upload/"):
        return "storage.objects.create"
    if request.method == "DELETE":
        return "storage.objects.delete"
    if re.fullmatch(r"/storage/v1/b/[^/]+/o/?", request.path):
        return "storage.objects.list"
    return "storage.objects.get" if "/o/" in request.path else "storage.buckets.get"


def _get_uploaded_name(request):
    named = re.search(rb'"name":\s*("(?:[^"\\]|\\.)*")', request.body[:4096])
    return request.query.get("name") or (named and json.loads(named[1]))
