"""S3 on loopback: moto's server, behind a layer that injects failures."""

import io
import logging
import threading

BUCKET = "bucket"


class S3:
    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = create_backend_app("s3")
        self._lock = threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._handle_request, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()

    def reset(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        self.conditions = "honoured"
        """Or "ignored", or "refused", as by some of the services that speak S3."""
        self._failures = []
        self.backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.backend.reset()
        self.backend.create_bucket(BUCKET, "us-east-1")

    def fail(self, method, times, status, code, after_doing_it=False):
        self._failures += [(method, status, code, after_doing_it)] * times

    def _handle_request(self, environ, start):
        from werkzeug import Request, Response

        environ["wsgi.input"] = io.BytesIO(Request(environ).get_data())

        def send_error(status, code):
            body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
            return Response(body, status, content_type="application/xml")(environ, start)

        with self._lock:  # moto looks for the key and then writes it, which threads could part.
            if self.conditions == "ignored":
                environ.pop("HTTP_IF_NONE_MATCH", None)
            if self.conditions == "refused" and "HTTP_IF_NONE_MATCH" in environ:
                return send_error(501, "NotImplemented")
            planned = next((f for f in self._failures if f[0] == environ["REQUEST_METHOD"]), None)
            if not planned:
                return self._moto(environ, start)
            self._failures.remove(planned)
            if planned[3]:
                self._moto(environ, lambda *_: None)
            return send_error(*planned[1:3])
