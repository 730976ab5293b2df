"""A fake Confluent-compatible schema registry, with the endpoints that its clients call."""

import base64
import json
import re
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient

LOGIN = "forecaster:s3cret-word"
_BASIC_AUTHORIZATION = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
_ACCESS_TOKEN = "issued-token"


class FakeSchemaRegistry:
    def __init__(self):
        self.schemas, self.versions_by_subject, self.is_unavailable = [], {}, False
        self.responses_by_path = {}
        self.context_schemas = {}  # by qualified subject, each with its `id` in that context
        handler = type("Handler", (_Handler,), {"registry": self})
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        options = {"basic.auth.user.info": LOGIN}
        self.client = SchemaRegistryClient({"url": self.url, **options})
        self.settings = {"schema_registry": self.url, "registry_options": options}

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def build_oauth_settings(self, secret):
        """Return settings that fetch a token from this server's /token, with `secret`."""
        options = {
            "credentials.source": "OAUTHBEARER",
            "client.id": LOGIN.partition(":")[0],
            "client.secret": secret,
            "scope": "registry",
            "issuer.endpoint.url": f"{self.url}/token",
            "logical.cluster": "lsrc-1",
        }
        options = {f"bearer.auth.{name}": value for name, value in options.items()}
        return {"schema_registry": self.url, "registry_options": options}

    def register_schema(self, subject, schema):
        if schema not in self.schemas:
            self.schemas.append(schema)
        versions = self.versions_by_subject.setdefault(subject, [])
        if schema not in versions:
            versions.append(schema)
        return self.get_schema_version(subject, versions.index(schema) + 1)

    def get_schema_version(self, subject, number):
        schema = self.versions_by_subject[subject][number - 1]
        return schema | {
            "subject": subject,
            "version": number,
            "id": self.schemas.index(schema) + 1,
            "guid": str(uuid.UUID(int=self.schemas.index(schema) + 1)),
        }

    def find_schema(self, schema_id, subject):
        """Look for `schema_id` under `subject` in each context, then in the default context."""
        for qualified_subject, schema in self.context_schemas.items():
            if (schema["id"], qualified_subject.split(":")[2]) == (schema_id, subject):
                return 200, schema | {"subject": qualified_subject}
        if schema_id >= 2**31:  # the web framework cannot convert the path parameter
            return 404, {"error_code": 404}
        if 0 < schema_id <= len(self.schemas):
            return 200, self.schemas[schema_id - 1]
        return 404, {"error_code": 40403}

    def route_request(self, path, query, body):
        if match := re.fullmatch(r"/schemas/ids/(\d+)", path):
            return self.find_schema(int(match[1]), query.get("subject", [None])[0])
        if match := re.fullmatch(r"/schemas/guids/(.+)", path):
            return self.find_schema(uuid.UUID(match[1]).int, None)
        if match := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", path):
            if (subject := unquote(match[1])) in self.context_schemas:
                return 200, self.context_schemas[subject]
            if subject not in self.versions_by_subject:
                return 404, {"error_code": 40401, "message": f"Subject '{subject}' not found."}
            return 200, self.get_schema_version(subject, int(match[2]))
        if body and (match := re.fullmatch(r"/subjects/([^/]+)(/versions)?", path)):
            return 200, self.register_schema(unquote(match[1]), json.loads(body))
        return 404, {"error_code": 404}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url, authorization = urlsplit(self.path), self.headers["Authorization"]
        if self.registry.is_unavailable:
            status, response = 503, {"error_code": 50003}
        elif url.path in self.registry.responses_by_path:
            status, response = self.registry.responses_by_path[url.path]
        elif url.path == "/token" and authorization == _BASIC_AUTHORIZATION:
            status, response = 200, {"access_token": _ACCESS_TOKEN, "expires_in": 3600}
        elif url.path == "/token":
            status, response = 401, {"error": "invalid_client"}
        elif authorization not in (_BASIC_AUTHORIZATION, f"Bearer {_ACCESS_TOKEN}"):
            status, response = 401, {"error_code": 401}
        else:
            status, response = self.registry.route_request(url.path, parse_qs(url.query), body)
        text = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_GET

    def log_message(self, *_):
        pass
