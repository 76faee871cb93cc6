"""Vertex AI's dataset service, over gRPC in the SDK's message types, and BigQuery's table reads."""

import re
from concurrent.futures import ThreadPoolExecutor

from tests.cloud.loopback import Service, build_error_reply, reply

PARENT = "projects/shop/locations/europe-west4"
_SCHEMAS = "gs://google-cloud-aiplatform/schema/dataset/metadata"


class Refusal(Exception):
    """Its arguments are a gRPC status, by name, and a message."""


class Vertex:
    """A method named as one of the API's gets that call's request, and returns its reply."""

    def __init__(self):
        import grpc

        self.datasets, self.headers = {}, []
        self.failures = []
        """A method's name, a status and a message, for each answer to give before the real one."""
        self._server = grpc.server(ThreadPoolExecutor(1), [self])
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop(None).wait()

    def service(self, call):
        import grpc
        from google.cloud import aiplatform_v1
        from google.longrunning.operations_pb2 import GetOperationRequest

        name = call.method.rpartition("/")[2]
        request_type = getattr(aiplatform_v1, f"{name}Request", None)
        parse = (GetOperationRequest if name == "GetOperation" else request_type.pb()).FromString

        def handle(request, context):
            self.headers += [key for key, _ in call.invocation_metadata]
            try:
                if planned := next(
                    (failure for failure in self.failures if failure[0] == name), None
                ):
                    self.failures.remove(planned)
                    raise Refusal(*planned[1:])
                return self.handle_request(name, request).SerializeToString()
            except Refusal as refusal:
                context.abort(grpc.StatusCode[refusal.args[0]], refusal.args[1])

        return grpc.unary_unary_rpc_method_handler(handle, parse)

    def handle_request(self, name, request):
        return getattr(self, name)(request)

    def add(self, kind="tabular", files=None, table=None):
        """Makes a dataset, and returns its vertex:// address."""
        from google.cloud.aiplatform_v1 import Dataset

        number = len(self.datasets) + 1
        source = {"gcsSource": {"uri": files}} if files else {"bigquerySource": {"uri": table}}
        dataset = Dataset(
            name=f"{PARENT}/datasets/{number}",
            display_name=f"dataset {number}",
            metadata_schema_uri=f"{_SCHEMAS}/{kind}_1.0.0.yaml",
            metadata={"inputConfig": source} if files or table else {},
            metadata_artifact=f"{PARENT}/metadataStores/default/artifacts/{number}",
        )
        self.datasets[dataset.name] = Dataset.pb(dataset)
        return f"vertex://{dataset.name}"

    def GetDataset(self, request):
        if request.name not in self.datasets:
            raise Refusal("NOT_FOUND", "The Dataset does not exist.")
        return self.datasets[request.name]


class BigQuery(Service):
    """One table, through tables.get and tabledata.list."""

    address = "bq://shop.sales.orders"
    page_size = 25

    def __init__(self):
        super().__init__()
        self.fields, self.rows, self.modified, self.type = {}, [], 1_700_000_000_000, "TABLE"

    def handle_request(self, request):
        path = "/bigquery/v2/projects/shop/datasets/sales/tables/orders"
        if not re.fullmatch(f"{path}(/data)?", request.path):
            return build_error_reply(404, "Not found: Table", "notFound")
        if request.path == path:
            reference = {"projectId": "shop", "datasetId": "sales", "tableId": "orders"}
            fields = [{"name": n, "type": t, "mode": "NULLABLE"} for n, t in self.fields.items()]
            return reply(
                {
                    "tableReference": reference,
                    "type": self.type,
                    "schema": {"fields": fields},
                    "numRows": str(len(self.rows)),
                    "numBytes": "1000",
                    "lastModifiedTime": str(self.modified),
                }
            )
        query = request.query
        if {"pageToken", "startIndex"} <= query.keys():
            return build_error_reply(
                400, "Only one of pageToken and startIndex may be given.", "invalid"
            )
        first = int(query.get("pageToken") or query.get("startIndex", 0))
        end = first + min(self.page_size, int(query.get("maxResults", self.page_size)))
        selected_fields = query.get("selectedFields", ",".join(self.fields)).split(",")
        rows = [
            {
                "f": [
                    {"v": v}
                    for name, v in zip(self.fields, row, strict=True)
                    if name in selected_fields
                ]
            }
            for row in self.rows[first:end]
        ]
        next_page = {"pageToken": str(end)} if end < len(self.rows) else {}
        return reply({"totalRows": str(len(self.rows)), "rows": rows, **next_page})
