"""`vertex://projects/P/locations/L/datasets/ID`: a managed dataset, resolved to its files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from woodlot.errors import InputError, TransientError, WoodlotError, import_extra
from woodlot.store import gcs

ENDPOINT_VARIABLE = "WOODLOT_VERTEX_ENDPOINT"
RETRY_SECONDS = 60.0

_DATASET_ADDRESS = re.compile(r"vertex://(projects/[^/]+/locations/([a-z0-9-]+)/datasets/[^/]+)/?")
_READABLE_KINDS = ("tabular", "tables", "time_series")


@dataclass(frozen=True)
class ManagedDataset:
    addresses: list[str]
    """Its gs:// files, or its one bq:// table."""
    lineage_node: str


def get_credentials(anonymous: bool) -> Any:
    """Return Google's default credentials, or anonymous ones if `anonymous`.

    A plain-HTTP service must never receive a token.
    """
    import google.auth
    from google.auth.credentials import AnonymousCredentials

    if anonymous:
        return AnonymousCredentials()
    return google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0]


def create_retry_policy() -> Any:
    """Return the retry policy for transient errors of Google's APIs."""
    from google.api_core import exceptions, retry

    def is_transient(error: Exception) -> bool:
        gateway_errors = (exceptions.BadGateway, exceptions.GatewayTimeout)
        return bool(retry.if_transient_error(error)) or isinstance(error, gateway_errors)

    return retry.Retry(is_transient, initial=0.5, timeout=RETRY_SECONDS)


@contextmanager
def translate_errors(address: str, permission: str, anonymous: bool) -> Iterator[None]:
    """Translate Google API errors in the block into woodlot errors about `address`.

    A denial names `permission` and, unless `anonymous`, the account.
    """
    from google.api_core import exceptions
    from google.auth.exceptions import GoogleAuthError

    try:
        yield
    except GoogleAuthError as error:
        raise gcs.build_denial_error(address, "", None, permission) from error
    except (exceptions.Forbidden, exceptions.Unauthorized) as error:
        principal = None if anonymous else gcs.get_account_name(get_credentials(anonymous))
        raise gcs.build_denial_error(address, error.message, principal, permission) from error
    except exceptions.NotFound as error:
        raise InputError(
            f"{address} does not exist, or something that it needs.\n"
            f"Check its project, region and id. Google said: {error.message}"
        ) from error
    except exceptions.BadRequest as error:
        raise InputError(f"{address}: Google refused the request: {error.message}") from error
    except (exceptions.RetryError, exceptions.ServerError, exceptions.TooManyRequests) as error:
        cause = getattr(error, "cause", error)
        raise TransientError(f"{address}: the service kept failing ({cause}).") from error
    except exceptions.GoogleAPICallError as error:
        raise WoodlotError(f"{address}: Google gave the request up: {error.message}") from error


def get_endpoint(location: str) -> str:
    """Return the Vertex AI API's URL for the region `location`."""
    return os.environ.get(ENDPOINT_VARIABLE) or f"https://{location}-aiplatform.googleapis.com"


@contextmanager
def open_client(service: str, location: str, subject: str, permission: str) -> Iterator[Any]:
    """Yield the Vertex AI client of `service` in `location`, with errors translated.

    `subject` and `permission` appear in error messages. Uses gRPC, because over REST the SDK polls
    operations at the console's route.
    """
    sdk = import_extra("google.cloud.aiplatform_v1", "vertex", "Vertex AI")
    import grpc

    cls = getattr(sdk, f"{service}ServiceClient")
    transport, url = cls.get_transport_class("grpc"), get_endpoint(location)
    host, anonymous = url.rpartition("://")[2].rstrip("/"), url.startswith("http://")
    with translate_errors(subject, permission, anonymous):
        if anonymous:
            transport_options = {
                "channel": grpc.insecure_channel(host, [("grpc.enable_http_proxy", 0)])
            }
        else:
            transport_options = {"host": host, "credentials": get_credentials(anonymous)}
        with cls(transport=transport(**transport_options)) as service_client:
            yield service_client


def describe_dataset(address: str) -> ManagedDataset:
    """Return the sources and lineage node of the managed dataset at `address`."""
    address_match = _DATASET_ADDRESS.fullmatch(address)
    if address_match is None:
        raise InputError(
            f"{address} does not name a dataset.\n"
            "Write it as vertex://projects/PROJECT/locations/REGION/datasets/ID."
        )
    with open_client("Dataset", address_match[2], address, "aiplatform.datasets.get") as datasets:
        dataset = datasets.get_dataset(
            name=address_match[1], retry=create_retry_policy(), timeout=RETRY_SECONDS
        )
    kind = re.sub(r"_[\d.]+\.yaml$", "", dataset.metadata_schema_uri.rsplit("/", 1)[-1])
    if kind not in _READABLE_KINDS:
        raise InputError(
            f'{address} is a dataset of the kind "{kind}".\n'
            "woodlot reads tabular and time-series datasets."
        )
    config = (type(dataset).to_dict(dataset).get("metadata") or {}).get("inputConfig") or {}
    uris = (config.get("gcsSource") or config.get("bigquerySource") or {}).get("uri")
    if not uris:
        raise InputError(f"{address} has no data yet.\nGive it a source in the Vertex AI console.")
    addresses = [uris] if isinstance(uris, str) else list(uris)
    if unsupported := [uri for uri in addresses if not uri.startswith(("gs://", "bq://"))]:
        raise InputError(f"{address} names {unsupported[0]}, which is neither gs:// nor bq://.")
    return ManagedDataset(addresses, dataset.metadata_artifact)
